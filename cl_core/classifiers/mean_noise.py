"""How far a class's mean is off by chance, which in many dimensions is much of its length.

A mean of n images has the squared error T / n, where T is that of one unseen image. A classifier that takes the error
for distance favours classes with many images. The images that made the covariance would understate T many times over,
so it is read from a contrast of each class's images, Σ w·(x − μ) with random weights w, left out of the covariance.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.classifiers.class_sums import class_means, with_views

_FEWEST_TRUSTED = 5
"""A class with fewer images keeps part of its handicap, since its mean is too unsure to take images from others."""
_NEARLY_EQUAL = 1.5
"""Counts within this factor of the highest need no correction."""


def contrast_sums(features: Tensor, labels: Tensor, classes: int, draws: Tensor) -> dict[str, Tensor]:
    """`draws` (n,) are the weights: standard normal, and a function of each image."""
    weighted = F.one_hot(labels.to(features.device), classes).to(features.dtype) * draws.to(features)[:, None]
    weights = torch.stack([weighted.sum(0), weighted.square().sum(0)], dim=1)
    return {"contrasts": weighted.T @ with_views(features).mean(1), "contrast_weights": weights}


def excess_noise(sums: dict[str, Tensor], factor: Tensor) -> Tensor:
    """By how much each mean's squared whitened length is too great, beyond that of the classes with the most images.

    `factor` is the Cholesky factor of the shrunk covariance.
    """
    counts = sums["counts"]
    shares = (1 / counts.clamp(min=_FEWEST_TRUSTED) - _NEARLY_EQUAL / counts.max()).clamp(min=0) * (counts > 0)
    if not (shares.any() and "contrasts" in sums):
        return torch.zeros_like(counts)
    total, squares = sums["contrast_weights"].T
    variances = squares - total**2 / counts.clamp(min=1)
    if not (usable := variances > 1e-6).any():
        return torch.zeros_like(counts)
    contrasts = (sums["contrasts"] - total[:, None] * class_means(sums))[usable].to(factor)
    within = torch.linalg.solve_triangular(factor, contrasts.T, upper=False).square().sum(0) / variances[usable]
    return shares * (within / (1 - within / counts.sum()).clamp(min=1e-6)).mean()  # Sherman and Morrison
