"""Loads an exported model, and predicts with it."""

import os
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from PIL import Image

from cl_core.data.batches import Batch
from cl_core.data.decoding import Unreadable, decode
from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.models.loading import backbone_change
from cl_core.training.model import ContinualModel
from cl_core.training.state import Progress, Snapshot
from orchestration.config.layers import Overrides, override_layer
from orchestration.config.precision import keep_precision, precision_change
from orchestration.config.resolve import overridden
from orchestration.config.schema import Config
from orchestration.console.terminal import Terminal
from orchestration.devices import device_here, layout_here
from orchestration.model.integrity import DESCRIPTION, STATE, read_model
from orchestration.storage.folder import Folder


class ExportedModel:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.folder = Folder(str(Path(path).expanduser().resolve()))
        if not (self.folder.has(DESCRIPTION) or self.folder.has(STATE)):
            raise InputError(f"{path} is not a model: it has no {DESCRIPTION}. `perennial export` writes one.")
        try:
            self.description, files = read_model(self.folder, "Copy or export the model again.", (STATE,))
        except OSError as error:
            raise InputError(f"The model in {path} cannot be read: {error}") from None
        tensors = safetensors.torch.load(files[STATE])
        self.class_names: list[str] = self.description["class_names"]
        listed = enumerate(self.description["tasks"])
        self.tasks = [Task(index, range(*task["classes"]), {}, task["name"]) for index, task in listed]
        self.snapshot = Snapshot(Progress(task=len(self.tasks)), tensors)

    def config(self, overrides: Overrides = ()) -> Config:
        """Its settings for this machine: any device, whichever it was trained on, and no compiler."""
        values = override_layer(overrides).values
        if fixed := values.keys() - {"device", "train.precision", "backbone.name", "backbone.weights"}:
            raise InputError(
                f"{min(fixed)} is part of the model. Only device, train.precision and backbone.* may be set."
            )
        config = overridden(self.description["config"] | {"device": "auto"}, values | {"train.compile": False})
        recorded, normalizes = self.description["backbone_fingerprint"], config.images.normalize == "backbone"
        if other := backbone_change(config.backbone, recorded, normalizes=normalizes):
            # The first release read every backbone at the class token, and its models stay with that.
            as_released = config.backbone.model_copy(update={"pooling": "class-token"})
            if not backbone_change(as_released, recorded, normalizes=normalizes):
                return config.model_copy(update={"backbone": as_released})
            raise InputError(f"The model in {self.folder} was trained on {other}.")
        return config

    def in_its_precision(self, config: Config, device: torch.device) -> Config:
        """Keep the precision that the model was trained in, or warn that this device cannot."""
        trained_in = self.description.get("precision")
        config = keep_precision(config, trained_in, device)
        if change := precision_change(config, trained_in, device):
            with Terminal() as terminal:
                terminal.warn(f"{self.folder}: {change} Set train.precision={trained_in} to keep it, more slowly.")
        return config


class Predictor:
    def __init__(self, path: str | os.PathLike[str], overrides: Overrides = ()) -> None:
        exported = ExportedModel(path)
        config, self.class_names = exported.config(overrides), exported.class_names
        device, self.spare_cores = device_here(config.device), layout_here(config.device).spare_cores
        config = exported.in_its_precision(config, device)
        self._model = ContinualModel(config, exported.description["planned_tasks"], device)
        self._model.restore(exported.snapshot, exported.tasks)
        self._model.method.eval()

    def pixels(self, image: Image.Image) -> torch.Tensor:
        return self._model.transform(image)

    @torch.no_grad()
    def top(self, pixels: Sequence[torch.Tensor], count: int = 1) -> list[list[tuple[str, float]]]:
        """For each image, its most probable classes with their probabilities."""
        model = self._model
        images = torch.stack(list(pixels)).to(model.device).to(model.dtype)
        mean, std = (images.new_tensor(values).view(3, 1, 1) for values in model.mean_and_std)
        scores = model.scores(Batch((images / 255 - mean) / std, torch.zeros(len(images), dtype=torch.long)))
        ranked = scores.sort(dim=1, descending=True, stable=True).indices[:, :count]
        return [
            [(self.class_names[label], chances[label]) for label in labels]
            for labels, chances in zip(ranked.tolist(), scores.softmax(1).tolist(), strict=True)
        ]


def open_image(path: Path) -> Image.Image:
    try:
        with path.open("rb") as file:
            return decode(file)
    except (OSError, Unreadable) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', error)}") from None
