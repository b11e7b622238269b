"""Opens an exported model's folder."""

import os

import safetensors.torch
import torch

from cl_core.data.pixel_ranges import PixelRanges
from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.models.loading import backbone_change
from cl_core.training.model import ContinualModel
from cl_core.training.state import Progress, Snapshot
from orchestration.config.layers import Overrides, override_layer
from orchestration.config.precision import precision_change
from orchestration.config.resolve import overridden
from orchestration.config.schema import Config
from orchestration.console.terminal import Terminal
from orchestration.devices import device_here
from orchestration.model.integrity import REMEDY, STATE, checksums, find_model, read_model, tensor_files
from orchestration.model.learned_images import LearnedImages
from orchestration.storage import upgrade
from orchestration.storage.documents import Damaged

BACKBONE = "backbone"
"""The folder within a standalone model."""


class ExportedModel:
    """`rows` gives each class's place among the model's scores. A removed class leaves its place empty."""

    def __init__(self, path: str | os.PathLike[str], *, for_update: bool = False) -> None:
        """Only what prediction needs is read, unless it is opened `for_update`."""
        self.folder, self.description = find_model(path, for_update=for_update)
        names = tensor_files(self.description) if for_update else (STATE,)
        try:
            _, files = read_model(self.folder, REMEDY, names)
        except OSError as error:
            raise InputError(f"The model in {path} cannot be read: {error}") from None
        self.checksums = self.description.get("checksums") or checksums(self.description, files)
        tensors = {key: value for name in names for key, value in safetensors.torch.load(files.pop(name)).items()}
        self.class_names: list[str] = self.description["class_names"]
        self.rows: list[int] = self.description.get("class_rows") or list(range(len(self.class_names)))
        self.pixel_ranges: PixelRanges = self.description["preprocessing"]["pixel_ranges"]
        listed = enumerate(self.description["tasks"])
        self.tasks = [Task(index, range(*task["classes"]), {}, task["name"]) for index, task in listed]
        self.snapshot = Snapshot(Progress(task=len(self.tasks)), tensors)
        self.row_count = max(self.tasks[-1].classes.stop, len(tensors.get("classifier.counts", ())))

    def learned_images(self) -> LearnedImages:
        return LearnedImages.of_model(self.folder, self.description)

    def config(self, overrides: Overrides = ()) -> Config:
        """Its settings for this machine: any device, whichever it was trained on, and no compiler."""
        values = override_layer(overrides).values
        if fixed := values.keys() - {"device", "train.precision", "backbone.name", "backbone.weights"}:
            raise InputError(
                f"{min(fixed)} is part of the model. Only device, train.precision and backbone.* may be set."
            )
        stored = self.description["config"]
        here = {"device": "auto", "backbone": stored["backbone"] | self._own_backbone()}
        config = overridden(stored | here, values | {"train.compile": False})
        recorded, normalizes = self.description["backbone_fingerprint"], config.images.normalize == "backbone"
        if other := backbone_change(config.backbone, recorded, normalizes=normalizes):
            raise InputError(f"The model in {self.folder} was trained on {other}.")
        return config

    def trained_in(self, device: torch.device) -> str | None:
        return self.description["precision"] or upgrade.unrecorded_precision(self.description, device.type)

    def warn_of_other_precision(self, config: Config, model: ContinualModel) -> None:
        if change := precision_change(config, trained_in := self.description["precision"], model):
            with Terminal() as terminal:
                terminal.warn(f"{self.folder}: {change} Set train.precision={trained_in} to keep it, more slowly.")

    def restored(self, overrides: Overrides = ()) -> ContinualModel:
        """The model on this machine's device, in evaluation mode."""
        config = self.config(overrides)
        device = device_here(config.device)
        model = ContinualModel(config, self.description["planned_tasks"], device, self.trained_in(device))
        self.warn_of_other_precision(config, model)
        model.restore(self.snapshot, self.tasks)
        model.method.eval()
        return model

    def as_stored(self) -> ContinualModel:
        """The model on the CPU and in its own precision, to be changed or written again."""
        own = self.description["precision"] or self.description["config"]["train"]["precision"]
        return self.restored({"device": "cpu", "train.precision": own})

    def _own_backbone(self) -> dict[str, str]:
        """The settings that lead to a standalone model's copy of its backbone."""
        if not (copy := self.description.get("standalone")):
            return {}
        folder = self.folder / BACKBONE
        if missing := [name for name in copy["files"] if not folder.has(name)]:
            raise Damaged(folder / missing[0], REMEDY, "is missing")
        weights = (folder / copy["weights"]).path if copy["weights"] else "random"
        return {"name": copy["name"] or folder.path, "weights": weights}
