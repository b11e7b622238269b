"""Augmentations for a whole batch at once, on the device that holds it."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.seeding import random_for
from cl_core.transfers import upload

_ASPECT_RATIOS, _ATTEMPTS = (3 / 4, 4 / 3), 10  # as torchvision's RandomResizedCrop
_VISIBLE_SIDE, _DEGREES, _SHIFT, _BRIGHTNESS = (0.75, 1.1), 8, 0.07, 1.4
View = tuple[float, float, float, float, bool]
"""Left, top, width and height, as shares of a square image's side, and whether the view is mirrored."""


def draw_view(seed: int, flip: bool, least_area: float = 0.08) -> View:
    random, width, height = random_for(seed, "view"), 1.0, 1.0
    for _ in range(_ATTEMPTS):
        area, ratio = random.uniform(least_area, 1.0), math.exp(random.uniform(*np.log(_ASPECT_RATIOS)))
        if area * max(ratio, 1 / ratio) <= 1:
            width, height = math.sqrt(area * ratio), math.sqrt(area / ratio)
            break
    left, top = random.uniform(0, 1 - width), random.uniform(0, 1 - height)
    return left, top, width, height, flip and random.random() < 0.5


def resample(images: Tensor, views: Sequence[View], size: int, interpolation: str = "bilinear") -> Tensor:
    """Each image's view (n, 3, size, size), with values from 0 to 255."""
    maps = [
        [[-width if mirrored else width, 0, 2 * left + width - 1], [0, height, 2 * top + height - 1]]
        for left, top, width, height, mirrored in views
    ]
    warped = _warped(images, maps, size, interpolation)
    return warped.clamp(0, 255) if interpolation == "bicubic" else warped  # a cubic overshoots at edges


def jittered(images: Tensor, seeds: Sequence[int]) -> Tensor:
    """Each image, with values from 0 to 255, slightly zoomed, turned, moved and lit as its seed says.

    None of this changes a label, as a flip does for signs and letters.
    """
    maps, gains = [], []
    for random in (random_for(seed, "affine") for seed in seeds):
        side, angle = random.uniform(*_VISIBLE_SIDE), math.radians(random.uniform(-_DEGREES, _DEGREES))
        across, down = (2 * random.uniform(-_SHIFT, _SHIFT, 2)).tolist()
        cosine, sine = side * math.cos(angle), side * math.sin(angle)
        maps.append([[cosine, -sine, across], [sine, cosine, down]])
        gains.append(_BRIGHTNESS ** random.uniform(-1, 1))
    gain = upload(torch.tensor(gains, dtype=images.dtype), images.device)[:, None, None, None]
    return (_warped(images, maps, images.shape[-1]) * gain).clamp(max=255)


def _warped(images: Tensor, maps: list[list[list[float]]], size: int, interpolation: str = "bilinear") -> Tensor:
    affine = upload(torch.tensor(maps, dtype=images.dtype), images.device)
    grid = F.affine_grid(affine, [len(images), 3, size, size], align_corners=False)
    return F.grid_sample(images, grid, interpolation, padding_mode="border", align_corners=False)
