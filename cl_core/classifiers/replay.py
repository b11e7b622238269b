"""Feature replay: draws from a Gaussian per class stand in for old tasks' images."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cl_core.precision import to_float64


class Gaussians(NamedTuple):
    """The Gaussians of one task's classes."""

    labels: Tensor
    means: Tensor
    """(classes, D)"""
    factors: Tensor
    """(classes, D, D): the Cholesky factors of the covariances."""


def moments(features: Tensor, labels: Tensor, classes: range) -> dict[str, Tensor]:
    features = to_float64(features)
    members = [features[labels.to(features.device) == label] for label in classes]
    return {
        "counts": features.new_tensor([len(rows) for rows in members]),
        "sums": torch.stack([rows.sum(0) for rows in members]),
        "products": torch.stack([rows.T @ rows for rows in members]),
    }


def fit_gaussians(totals: dict[str, Tensor], classes: range, dtype: torch.dtype, ridge: float = 1e-4) -> Gaussians:
    """From the summed `moments`, for the classes that have an image. `ridge` is added to each variance."""
    present = totals["counts"] > 0
    counts, sums, products = (totals[name][present] for name in ("counts", "sums", "products"))
    means = sums / counts[:, None]
    covariances = (products - means[:, :, None] * sums[:, None]) / (counts - 1).clamp(min=1)[:, None, None]
    factors = torch.linalg.cholesky(covariances + ridge * torch.eye(means.shape[1], dtype=means.dtype))
    return Gaussians(torch.tensor(classes)[present], means.to(dtype), factors.to(dtype).contiguous())


def draw(tasks: Sequence[Gaussians], count: int) -> tuple[Tensor, Tensor]:
    """`count` features of each Gaussian, and their labels."""
    features = [
        task.means[:, None] + torch.randn(len(task.means), count, task.means.shape[1]).to(task.means) @ task.factors.mT
        for task in tasks
    ]
    return torch.cat(features).flatten(0, 1), torch.cat([task.labels for task in tasks]).repeat_interleave(count)
