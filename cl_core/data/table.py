"""The one form that every source of images takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from PIL import Image

TRAIN, TEST, UNSPLIT, SPARE = 0, 1, 2, 3


class ImageStore(Protocol):
    """Opens images by row. It is pickled for loader processes, so it should hold paths rather than pixels."""

    def open(self, row: int) -> Image.Image:
        """The image as 8-bit RGB."""

    def where(self, row: int) -> str:
        """How a user finds it."""


@dataclass(frozen=True)
class Column:
    """A text per row, out of a few."""

    codes: np.ndarray
    names: Sequence[str]


@dataclass(frozen=True)
class ImageTable:
    images: ImageStore
    names: Sequence[str]
    """Per row, the file name. It orders the images of a class, so that listing order does not matter."""
    labels: np.ndarray
    """Per row, an index into `class_names`."""
    splits: np.ndarray
    """Per row: TRAIN, TEST, UNSPLIT where the source does not say, or SPARE for an image that is not used."""
    class_names: Sequence[str]
    fingerprint: str
    """Changes when the images, labels or splits do, and not when they move."""
    domains: Column | None = None
    tasks: Column | None = None
    class_texts: Mapping[str, str] = field(default_factory=dict)
    """Words for the class names that are only codes."""
    twins: np.ndarray | None = None
    """Per row, a number that it shares with the rows that have the same pixels."""
    unreadable: Mapping[int, str] = field(default_factory=dict)
    """The reason, by row."""
    layout: str = ""
    """How the source was read."""
    notes: Sequence[str] = ()
    """What was passed over or assumed in reading it."""
