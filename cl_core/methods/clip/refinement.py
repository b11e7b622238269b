"""Tunes the projection on features drawn from a Gaussian per class, which stand in for old tasks' images."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.methods.clip.text_head import TextHead
from cl_core.precision import to_float64

_BATCH_SIZE = 256


class Gaussians(NamedTuple):
    """Of one task's classes."""

    labels: Tensor
    means: Tensor
    """(classes, D)"""
    factors: Tensor
    """(classes, D, D): the Cholesky factors of the covariances."""


def moments(features: Tensor, labels: Tensor, classes: range) -> dict[str, Tensor]:
    features = to_float64(features)
    members = [features[labels.to(features.device) == label] for label in classes]
    return {
        "counts": torch.tensor([len(rows) for rows in members]),
        "sums": torch.stack([rows.sum(0) for rows in members]),
        "products": torch.stack([rows.T @ rows for rows in members]),
    }


def fit_gaussians(totals: dict[str, Tensor], classes: range, dtype: torch.dtype) -> Gaussians:
    """From the summed `moments`, for the classes that have an image."""
    present = totals["counts"] > 0
    counts, sums, products = (totals[name][present] for name in ("counts", "sums", "products"))
    means = sums / counts[:, None]
    covariances = (products - means[:, :, None] * sums[:, None]) / (counts - 1).clamp(min=1)[:, None, None]
    factors = torch.linalg.cholesky(covariances + 1e-4 * torch.eye(means.shape[1], dtype=means.dtype))
    return Gaussians(torch.tensor(classes)[present], means.to(dtype), factors.to(dtype).contiguous())


def draw(tasks: Sequence[Gaussians], count: int) -> tuple[Tensor, Tensor]:
    """`count` features of each Gaussian, and their labels."""
    features = [
        task.means[:, None] + torch.randn(len(task.means), count, task.means.shape[1]).to(task.means) @ task.factors.mT
        for task in tasks
    ]
    return torch.cat(features).flatten(0, 1), torch.cat([task.labels for task in tasks]).repeat_interleave(count)


@torch.enable_grad()
def refined_projection(head: TextHead, features: Tensor, labels: Tensor, epochs: int, temperature: float) -> Tensor:
    """The projection after learning to tell all classes seen apart. The head itself is left as it is."""
    head = copy.deepcopy(head).requires_grad_(False)
    projection = head.projection.requires_grad_(True)
    features, labels = features.to(projection), labels.to(projection.device)
    optimizer = torch.optim.SGD([projection], lr=1e-3, momentum=0.9, weight_decay=1e-4)
    for _ in range(epochs):
        for rows in torch.randperm(len(labels)).split(_BATCH_SIZE):
            optimizer.zero_grad()
            F.cross_entropy(head(features[rows]) / temperature, labels[rows]).backward()
            optimizer.step()
    return projection.detach().cpu()
