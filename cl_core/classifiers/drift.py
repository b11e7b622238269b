"""Estimates how a task moved the features, from its own images, and moves old classes' statistics along."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.classifiers.products import products_of, square
from cl_core.precision import to_float64


class Drift(NamedTuple):
    """A feature x moves by x[:inputs]·slope + shift."""

    slope: Tensor
    """(inputs, width)"""
    shift: Tensor


def drift_sums(before: Tensor, after: Tensor, inputs: int | None = None) -> dict[str, Tensor]:
    """From the same images' features under the weights before the task and after it.

    The first so many `inputs` of the earlier ones explain the change of all.
    """
    before = to_float64(before)
    given = F.pad(before[:, :inputs], (0, 1), value=1.0)
    return {"drift.inputs": given.T @ given, "drift.changes": given.T @ (to_float64(after) - before)}


def drift_map(sums: dict[str, Tensor], shrinkage: float) -> Drift:
    """The ridge regression of the change. Directions that the new images do not span are only shifted."""
    inputs = sums["drift.inputs"].clone()
    count, squares = inputs[-1, -1], inputs.diagonal()[:-1]
    variation = (squares - inputs[-1, :-1] ** 2 / count).mean().clamp(min=1e-9 * squares.mean())
    squares += shrinkage * variation
    change = torch.linalg.solve(inputs, sums["drift.changes"])
    return Drift(change[:-1], change[-1])


def moved(state: dict[str, Tensor], drift: Drift) -> dict[str, Tensor]:
    """The sums as if each old feature had drifted. They may be of the leading features alone."""
    counts, totals, inputs = state["counts"], state["class_sums"], len(drift.slope)
    change = torch.cat([drift.slope, drift.shift[None]])[:, : totals.shape[1]]

    def after(sums: Tensor, weights: Tensor) -> Tensor:
        return sums + torch.cat([sums[:, :inputs], weights[:, None]], dim=1) @ change

    # With u = (x[:inputs], 1), these are Σ u·xᵀ and Σ u·uᵀ.
    mixed = torch.cat([square(state["products"], totals.shape[1], inputs).T, totals.sum(0)[None]])
    given = torch.cat([mixed[:, :inputs], torch.cat([totals.sum(0)[:inputs], counts.sum()[None]])[:, None]], dim=1)
    half = mixed + given @ change / 2
    grown = products_of(torch.cat([change, half]), torch.cat([half, change]))
    sums = {"class_sums": after(totals, counts), "products": state["products"] + grown}
    if "contrasts" in state:
        sums["contrasts"] = after(state["contrasts"], state["contrast_weights"][:, 0])
    return state | sums
