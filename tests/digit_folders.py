"""A few digits as class folders, under names that a careless format would take for markup."""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from tests.tiny import TINY

NAMES = ["$x_1$", "<b>", "=1+1", "a_b%", "e|f", "g&h", "i", "j"]
"""In sorted order."""
ON_FOLDERS = {key: value for key, value in TINY.items() if not key.startswith("data.")} | {
    "data.class_order": "sorted",
    "train.epochs": 1,
}


def write_digits(folder, names):
    digits = load_digits()
    for name in names:
        for number, pixels in enumerate(digits.images[digits.target == NAMES.index(name)][:8]):
            file = Path(folder, "train" if number < 5 else "test", name, f"{number}.png")
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((pixels * 15).astype(np.uint8)).save(file)
    return folder
