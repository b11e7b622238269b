"""Estimates how a task moved the features, from its own images, and moves old classes' statistics along."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.precision import to_float64


def drift_sums(before: Tensor, after: Tensor) -> dict[str, Tensor]:
    """From the same images' features under the weights before the task and after it."""
    inputs = F.pad(to_float64(before), (0, 1), value=1.0)
    return {"drift.inputs": inputs.T @ inputs, "drift.changes": inputs.T @ (to_float64(after) - inputs[:, :-1])}


def drift_map(sums: dict[str, Tensor], shrinkage: float) -> tuple[Tensor, Tensor]:
    """A and b of x·A + b, the ridge regression of after on before.

    The penalty pulls A towards the identity, so directions that the new images do not span are only shifted.
    """
    inputs = sums["drift.inputs"].clone()
    count, squares = inputs[-1, -1], inputs.diagonal()[:-1]
    variation = (squares - inputs[-1, :-1] ** 2 / count).mean().clamp(min=1e-9 * squares.mean())
    squares += shrinkage * variation
    change = torch.linalg.solve(inputs, sums["drift.changes"])
    return change[:-1] + torch.eye(len(squares)).double(), change[-1]


def moved(state: dict[str, Tensor], sums: dict[str, Tensor], shrinkage: float) -> dict[str, Tensor]:
    """The class sums as if each old feature had gone through the `drift_map`."""
    matrix, shift = drift_map(sums, shrinkage)
    counts, turned = state["counts"], state["class_sums"] @ matrix
    cross = torch.outer(turned.sum(0), shift)
    products = matrix.T @ state["products"] @ matrix + cross + cross.T + counts.sum() * torch.outer(shift, shift)
    return {"counts": counts, "class_sums": turned + torch.outer(counts, shift), "products": products}
