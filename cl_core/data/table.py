"""The one form that every source of images takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from PIL import Image

TRAIN, TEST, UNSPLIT = 0, 1, 2


class ImageStore(Protocol):
    """Opens images by row. It is pickled for loader processes, so it should hold paths rather than pixels."""

    def open(self, row: int) -> Image.Image:
        """The image as 8-bit RGB."""


@dataclass(frozen=True)
class ImageTable:
    images: ImageStore
    names: Sequence[str]
    """Per row, the file name. It orders the images of a class, so that listing order does not matter."""
    labels: np.ndarray
    """Per row, an index into `class_names`."""
    splits: np.ndarray
    """Per row: TRAIN, TEST, or UNSPLIT where the source does not say."""
    class_names: Sequence[str]
    fingerprint: str
    """Changes when the images, labels or splits do."""
