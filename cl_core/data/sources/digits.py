"""The 1,797 handwritten digits (Alpaydin and Kaynak, 1998) that scikit-learn bundles."""

import hashlib
from dataclasses import dataclass
from importlib import metadata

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
    # `load_digits` reads this file, but importing scikit-learn would add seconds to the start of every worker.
    file = metadata.distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    rows = np.loadtxt(str(file), delimiter=",", dtype=np.int64)  # 64 pixels from 0 to 16, then the label
    # They come writer by writer, so a class's first few would show only some of the hands that it is tested on.
    order = np.random.RandomState(0).permutation(len(rows))
    pixels = np.round(rows[order, :-1].reshape(-1, 8, 8) * 255 / 16).astype(np.uint8)
    labels = rows[order, -1]
    return ImageTable(
        images=ArrayStore(pixels),
        names=[f"{row:04d}" for row in range(len(labels))],
        labels=labels,
        splits=np.full(len(labels), UNSPLIT),
        class_names=[str(digit) for digit in range(10)],
        fingerprint=hashlib.sha256(pixels.tobytes() + labels.tobytes()).hexdigest(),
        layout="scikit-learn's digits",
    )
