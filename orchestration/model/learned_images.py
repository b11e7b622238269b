"""Short digests of the images that a model has learned, by which `learn` and `evaluate` know them again."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import safetensors

from cl_core.data.digests import image_digests
from cl_core.data.scenario import Scenario
from cl_core.data.table import ImageTable
from orchestration.model.integrity import LEARNING, REMEDY
from orchestration.storage.documents import Damaged
from orchestration.storage.folder import Folder

_DIGESTS, _LABELS = "images.digests", "images.labels"
DEPARTED = -2
"""The label of an image that is in no class any more, but may have trained the weights."""


@dataclass(frozen=True)
class LearnedImages:
    records: np.ndarray = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    """A sorted row for each time that an image was learned: its two `image_digests`, and its label."""

    @classmethod
    def of_model(cls, folder: Folder, description: dict[str, Any]) -> Self:
        """Read them without the rest of their file. There are none without it."""
        if not (description["learned_images"] and folder.has(LEARNING)):
            return cls()
        try:
            with safetensors.safe_open((folder / LEARNING).path, "numpy") as file:
                images = cls(np.column_stack([file.get_tensor(name) for name in (_DIGESTS, _LABELS)]))
        except (safetensors.SafetensorError, OSError, ValueError):
            raise Damaged(folder / LEARNING, REMEDY) from None
        if images.checksum() != description["learned_images"]:
            raise Damaged(folder / LEARNING, REMEDY, "is damaged: it does not match its checksum")
        return images

    def arrays(self) -> dict[str, np.ndarray]:
        return {_DIGESTS: self.records[:, :2].copy(), _LABELS: self.records[:, 2].copy()}

    def checksum(self) -> str:
        return hashlib.sha256(self.records.astype("<i8").tobytes()).hexdigest()

    def including(self, scenario: Scenario, rows: np.ndarray) -> Self:
        return self.joined(type(self)(np.column_stack([image_digests(scenario.table, rows), scenario.labels[rows]])))

    def joined(self, other: Self) -> Self:
        return self._sorted(np.concatenate([self.records, other.records]))

    def renumbered(self, labels: Mapping[int, int]) -> Self:
        """With these new labels for the old. Classes that get none are forgotten."""
        labels = {DEPARTED: DEPARTED, **labels}
        records = [(*digests, labels[label]) for *digests, label in self.records.tolist() if label in labels]
        return self._sorted(np.array(records, np.int64).reshape(-1, 3))

    def after(self, earlier: Self) -> Self:
        """With the images of an earlier model of the same weights that are not among these."""
        gone = earlier.records[~np.isin(earlier.records[:, 0], self.records[:, 0])]
        return self.joined(type(self)(np.column_stack([gone[:, :2], np.full(len(gone), DEPARTED)])))

    def in_classes(self) -> Self:
        return type(self)(self.records[self.records[:, 2] != DEPARTED])

    def identities(self, table: ImageTable, rows: np.ndarray) -> list[int]:
        """The digest of each image's pixels, as it was recorded if the image's file was learned."""
        of_file = {file: pixels for pixels, file, _ in self.records.tolist()}
        return [of_file.get(file, pixels) for pixels, file in image_digests(table, rows).tolist()]

    def has(self, scenario: Scenario, rows: np.ndarray) -> np.ndarray:
        """Whether each of these images was learned, under any label."""
        return np.isin(np.array(self.identities(scenario.table, rows), np.int64), self.records[:, 0])

    def has_as_labelled(self, scenario: Scenario, rows: np.ndarray) -> np.ndarray:
        """Whether each was learned under the label that it has in the scenario."""
        known = {(pixels, label) for pixels, _, label in self.records.tolist()}
        images = zip(self.identities(scenario.table, rows), scenario.labels[rows].tolist(), strict=True)
        return np.array([image in known for image in images], bool)

    @classmethod
    def _sorted(cls, records: np.ndarray) -> Self:
        return cls(records[np.lexsort(records.T[::-1])])
