"""The image table: the index of images, labels and splits that every source is read into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from PIL import Image

from cl_core.data.pixel_ranges import PixelRanges

TRAIN, TEST, UNSPLIT, SPARE = 0, 1, 2, 3


class ImageStore(Protocol):
    """Opens images by row. It is pickled for loader processes, so it should hold paths rather than pixels."""

    def open(self, row: int) -> Image.Image:
        """The image as 8-bit RGB."""

    def where(self, row: int) -> str:
        """The image's path or row, for messages."""


@dataclass(frozen=True)
class Column:
    """A categorical column: per row, an index into `names`."""

    codes: np.ndarray
    names: Sequence[str]


@dataclass(frozen=True)
class ImageTable:
    images: ImageStore
    names: Sequence[str]
    """Per row, the file name or a hash of it. It orders the images of a class, so listing order does not matter."""
    labels: np.ndarray
    """Per row, an index into `class_names`."""
    splits: np.ndarray
    """Per row: TRAIN, TEST, UNSPLIT where the source does not say, or SPARE for an image that is not used."""
    class_names: Sequence[str]
    fingerprint: str
    """Changes when the images, labels or splits do, and not when they move."""
    domains: Column | None = None
    tasks: Column | None = None
    sources: Column | None = None
    """Where several were joined. They are its domains too."""
    class_texts: Mapping[str, str] = field(default_factory=dict)
    """Words for the class names that are only codes."""
    own_names: Mapping[int, str] = field(default_factory=dict)
    """By label, the name in its own source, so that a class is split beside other sources as it is alone."""
    twins: np.ndarray | None = None
    """Per row, a number that it shares with the rows that have the same pixels."""
    unreadable: Mapping[int, str] = field(default_factory=dict)
    """The reason, by row."""
    layout: str = ""
    """How the source was read."""
    notes: Sequence[str] = ()
    """Warnings about what was left out or assumed in reading it."""
    passed_over: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The files, folders, lines and columns of the source that gave no row, by reason."""
    spare: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The rows that are SPARE, by reason."""
    digests: np.ndarray | None = None
    """Per row, a uint64 hash of its pixels alone. Models store these, so it must stay the same between releases."""
    pixel_ranges: PixelRanges = field(default_factory=dict)
    """What its 16-bit and float images are scaled from. A model keeps them for all later images."""

    def twins_of(self, rows: np.ndarray) -> np.ndarray:
        """A number for each of these rows, which it shares with the copies of its image."""
        return rows if self.twins is None else self.twins[rows]
