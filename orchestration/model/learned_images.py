"""Short digests of the images that a model has learned, by which `learn` and `evaluate` know them again."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import safetensors

from cl_core.data.scenario import Scenario
from cl_core.data.update import image_digests
from orchestration.model.integrity import LEARNING, REMEDY
from orchestration.storage.documents import Damaged
from orchestration.storage.folder import Folder

_DIGESTS, _LABELS = "images.digests", "images.labels"


@dataclass(frozen=True)
class LearnedImages:
    pairs: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    """Sorted rows of a digest and the label that it was learned under."""

    @classmethod
    def of_model(cls, folder: Folder, description: dict[str, Any]) -> Self:
        """Read them without the rest of their file. There are none without it."""
        if not (description["learned_images"] and folder.has(LEARNING)):
            return cls()
        try:
            with safetensors.safe_open((folder / LEARNING).path, "numpy") as file:
                images = cls(np.stack([file.get_tensor(name) for name in (_DIGESTS, _LABELS)], axis=1))
        except (safetensors.SafetensorError, OSError, ValueError):
            raise Damaged(folder / LEARNING, REMEDY) from None
        if images.checksum() != description["learned_images"]:
            raise Damaged(folder / LEARNING, REMEDY, "is damaged: it does not match its checksum")
        return images

    def arrays(self) -> dict[str, np.ndarray]:
        return {_DIGESTS: self.pairs[:, 0].copy(), _LABELS: self.pairs[:, 1].copy()}

    def checksum(self) -> str:
        return hashlib.sha256(self.pairs.astype("<i8").tobytes()).hexdigest()

    def including(self, scenario: Scenario, rows: np.ndarray) -> Self:
        digests = image_digests(scenario.table, rows)
        new = np.stack([digests.ravel(), scenario.labels[rows].repeat(digests.shape[1])], axis=1)
        return type(self)(np.unique(np.concatenate([self.pairs, new]), axis=0))

    def renumbered(self, labels: Mapping[int, int]) -> Self:
        """With these new labels for the old. Classes that get none are forgotten."""
        pairs = [(digest, labels[label]) for digest, label in self.pairs.tolist() if label in labels]
        return type(self)(np.unique(np.array(pairs, np.int64).reshape(-1, 2), axis=0))

    def has(self, scenario: Scenario, rows: np.ndarray) -> np.ndarray:
        """Whether each of these images was learned, under any label."""
        return np.isin(image_digests(scenario.table, rows), self.pairs[:, 0]).sum(1) > 0

    def has_as_labelled(self, scenario: Scenario, rows: np.ndarray) -> np.ndarray:
        """Whether each was learned under the label that it has in the scenario."""
        known = set(map(tuple, self.pairs.tolist()))
        images = zip(image_digests(scenario.table, rows).tolist(), scenario.labels[rows].tolist(), strict=True)
        return np.array([any((digest, label) in known for digest in digests) for digests, label in images], bool)
