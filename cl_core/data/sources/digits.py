"""The 1,797 handwritten digits (Alpaydin and Kaynak, 1998) that scikit-learn bundles."""

import hashlib
from dataclasses import dataclass

import numpy as np
from PIL import Image

from cl_core.data.table import UNSPLIT, ImageTable


@dataclass(frozen=True)
class ArrayStore:
    pixels: np.ndarray

    def open(self, row: int) -> Image.Image:
        return Image.fromarray(self.pixels[row]).convert("RGB")

    def where(self, row: int) -> str:
        return f"image {row}"


def read_digits() -> ImageTable:
    from sklearn.datasets import load_digits

    digits = load_digits()
    # They come writer by writer, so a class's first few would show only some of the hands that it is tested on.
    order = np.random.RandomState(0).permutation(len(digits.target))
    pixels = np.round(digits.images[order] * 255 / 16).astype(np.uint8)
    labels = digits.target[order].astype(np.int64)
    return ImageTable(
        images=ArrayStore(pixels),
        names=[f"{row:04d}" for row in range(len(labels))],
        labels=labels,
        splits=np.full(len(labels), UNSPLIT),
        class_names=[str(digit) for digit in range(10)],
        fingerprint=hashlib.sha256(pixels.tobytes() + labels.tobytes()).hexdigest(),
        layout="scikit-learn's digits",
    )
