"""Predicts with an exported model."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cl_core.data.batches import Batch, Request
from cl_core.data.decoding import MOST_PIXELS
from cl_core.data.progress import Report, unreported
from cl_core.data.scenario import Scenario
from cl_core.errors import InputError
from cl_core.models.backbone import Backbone
from cl_core.training.model import ContinualModel
from orchestration.config.layers import Overrides
from orchestration.devices import layout_here
from orchestration.model.card import why_uncalibrated
from orchestration.model.exported import ExportedModel
from orchestration.model.images import AnyImage, listed, opened

BATCH_SIZE = 32


class Assessment(NamedTuple):
    scores: Tensor
    """(n, classes), in the order of `class_names`. They decide the labels."""
    probabilities: Tensor
    novelty: Tensor | None
    """(n,). None if it was not asked for, or the model is not calibrated."""


class Predictor:
    """A loaded model. `class_names` lists its labels, and `calibrated` says whether its probabilities are."""

    def __init__(self, path: str | os.PathLike[str], overrides: Overrides = ()) -> None:
        exported = ExportedModel(path)
        self.class_names, self.description = exported.class_names, exported.description
        self.folder, self.pixel_ranges = exported.folder, exported.pixel_ranges
        self.model = exported.restored(overrides)
        self.spare_cores = layout_here(self.model.device.type).spare_cores
        self.calibrated = self.model.calibration.is_fitted
        self._rows = torch.tensor(exported.rows)
        self._lock = threading.Lock()  # a server calls from several threads, and a method may keep state in a pass

    def predict(
        self, images: AnyImage | Iterable[AnyImage], *, top_k: int = 1, reject: float | None = None
    ) -> list[dict[str, Any]]:
        """For each image, `top_k` rows of `label` and `probability`, best first.

        With `reject`, rows also have `novelty`, and the label is None where an image is stranger than all but about
        that share of the known classes' images.
        """
        self.check(top_k, reject)
        items, rows = listed(images), []
        for start in range(0, len(items), BATCH_SIZE):
            batch = enumerate(items[start : start + BATCH_SIZE], start=start + 1)
            rows += self.rows([self.pixels(image, f"Image {number}") for number, image in batch], top_k, reject)
        return [row for best in rows for row in best]

    def check(self, top_k: int, reject: float | None) -> None:
        if top_k < 1:
            raise InputError(f"--top-k is {top_k}, but it should be at least 1.")
        if reject is not None and not 0 < reject < 1:
            raise InputError(f"--reject is {reject}, but it should be a share between 0 and 1, such as 0.05.")
        if reject is not None and not self.calibrated:
            raise InputError(f"--reject needs a calibrated model, and this one is not: {self.why_uncalibrated}.")

    @property
    def why_uncalibrated(self) -> str:
        return why_uncalibrated(self.description)

    def pixels(self, image: AnyImage, name: str = "The image") -> Tensor:
        """The image as uint8 (3, size, size). Messages call it by its path, or else `name`."""
        name = os.fspath(image) if isinstance(image, str | os.PathLike) else name
        rgb, preprocessing = opened(image, name, self.pixel_ranges), self.description["preprocessing"]
        short_side = preprocessing["size"] / preprocessing["centre_share"]
        if preprocessing["resize"] == "short-side" and short_side**2 * max(rgb.size) / min(rgb.size) > MOST_PIXELS:
            raise InputError(f"{name} cannot be read: at {rgb.width} × {rgb.height} pixels it is too narrow to resize")
        return self.model.transform(rgb)

    def rows(self, pixels: Sequence[Tensor], top_k: int, reject: float | None) -> list[list[dict[str, Any]]]:
        """Each image's rows, from its `pixels`."""
        images = torch.stack(list(pixels)).to(self.model.device, self.model.dtype)
        mean, std = (images.new_tensor(values).view(3, 1, 1) for values in self.model.mean_and_std)
        with self._lock:
            scores, probabilities, novelty = self.assess((images / 255 - mean) / std, reject is not None)
        ranked = scores.sort(dim=1, descending=True, stable=True).indices[:, :top_k].tolist()
        found = [
            [{"label": self.class_names[label], "probability": chances[label]} for label in labels]
            for labels, chances in zip(ranked, probabilities.tolist(), strict=True)
        ]
        if reject is not None and novelty is not None:
            threshold = self.model.calibration.threshold(reject)
            for best, value in zip(found, novelty.tolist(), strict=True):
                for row in best:
                    row |= {"novelty": value} | ({"label": None} if value > threshold else {})
        return found

    @torch.no_grad()
    def assess(self, images: Tensor, with_novelty: bool = True) -> Assessment:
        """From normalised images (n, 3, size, size)."""
        model = self.model
        pretrained = model.pretrained() if with_novelty and model.novelty_is_pretrained else None
        return assess(model, self._rows, images, pretrained)


def in_batches(
    model: ContinualModel, scenario: Scenario, rows: np.ndarray, what: str = "", report: Report = unreported
) -> Iterator[Batch]:
    """These rows of the scenario, in order and as the model takes them. Progress is reported as `what`."""
    starts = range(0, len(rows), BATCH_SIZE)
    requests = (Request(tuple(rows[start : start + BATCH_SIZE].tolist())) for start in starts)
    for start, batch in zip(starts, model.reader(scenario).read(requests), strict=True):
        report(what, start, len(rows))
        yield batch


def assess(model: ContinualModel, rows: Tensor, images: Tensor, pretrained: Backbone | None) -> Assessment:
    """Judge normalised images among the classes in these rows of the model's scores.

    Where novelty takes a second pass, it is left out unless the `pretrained` backbone is given.
    """
    features = model.features(Batch(images, images.new_zeros(images.shape[0], dtype=torch.long)))
    scores = model.classify(features)
    scores = scores.index_select(1, rows.to(scores.device))
    if not model.calibration.is_fitted:
        return Assessment(scores, scores.softmax(1), None)
    probabilities = model.calibration.probabilities(scores)
    if not model.novelty_is_pretrained:
        return Assessment(scores, probabilities, model.calibration.novelty(model.readout.own_part(features)))
    return Assessment(scores, probabilities, model.calibration.novelty(pretrained(images)) if pretrained else None)
