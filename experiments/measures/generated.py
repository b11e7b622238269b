"""Generated images in the official splits' layout, for measures that must not download anything."""

from pathlib import Path

import numpy as np
from PIL import Image

PHOTO = (400, 300)


def write_images(folder: Path, classes: int, size: tuple[int, int], train: int = 120, test: int = 30) -> Path:
    """Smooth random JPEGs. The default counts are those of a class of ImageNet-R."""
    random = np.random.default_rng(0)
    for split, count in (("train", train), ("test", test)):
        for label in range(classes):
            (place := folder / split / f"class{label:03d}").mkdir(parents=True)
            for number in range(count):
                coarse = Image.fromarray(random.integers(0, 256, (16, 16, 3), np.uint8))
                coarse.resize(size, Image.Resampling.BILINEAR).save(place / f"{number}.jpg", quality=90)
    return folder
