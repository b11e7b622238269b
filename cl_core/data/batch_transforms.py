"""The random crop and flip for a whole batch at once, on the device that holds it."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.seeding import random_for
from cl_core.transfers import upload

_AREA_SHARES, _ASPECT_RATIOS, _ATTEMPTS = (0.08, 1.0), (3 / 4, 4 / 3), 10  # as torchvision's RandomResizedCrop


def draw_view(seed: int, flip: bool) -> tuple[float, float, float, float, bool]:
    """Left, top, width and height, as shares of a square image's side, and whether the view is mirrored."""
    random, width, height = random_for(seed, "view"), 1.0, 1.0
    for _ in range(_ATTEMPTS):
        area, ratio = random.uniform(*_AREA_SHARES), math.exp(random.uniform(*np.log(_ASPECT_RATIOS)))
        if area * max(ratio, 1 / ratio) <= 1:
            width, height = math.sqrt(area * ratio), math.sqrt(area / ratio)
            break
    left, top = random.uniform(0, 1 - width), random.uniform(0, 1 - height)
    return left, top, width, height, flip and random.random() < 0.5


def resample(images: Tensor, views: Sequence[tuple[float, float, float, float, bool]], size: int) -> Tensor:
    """Each image's view (n, 3, size, size), interpolated bilinearly."""
    maps = [
        [[-width if mirrored else width, 0, 2 * left + width - 1], [0, height, 2 * top + height - 1]]
        for left, top, width, height, mirrored in views
    ]
    affine = upload(torch.tensor(maps, dtype=images.dtype), images.device)
    grid = F.affine_grid(affine, [len(images), 3, size, size], align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
