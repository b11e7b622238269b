"""Matches one memory's units to another's by optimal transport. A unit is a row of a weight matrix."""

import torch
from torch import Tensor

_ENOUGH_PIVOTS = 10**8
"""POT's default can end the search early on a large layer, and it then only warns."""


def transport(working: Tensor, reference: Tensor, masses_from: Tensor) -> Tensor:
    """T (working units, reference units) in float64. Each column sums to about 1.

    So TᵀW holds W's units in the reference's order. It is a soft matching: a unit's mass is its L1 norm, and a
    heavy unit is spread over several.
    """
    import ot

    cost = ot.dist(_directions(working).numpy(), _directions(reference).numpy())
    plan, log = ot.emd(_masses(masses_from).numpy(), _masses(reference).numpy(), cost, _ENOUGH_PIVOTS, log=True)
    if log["result_code"] != 1:
        raise RuntimeError(f"The memories could not be aligned: {log['warning']}")
    return torch.from_numpy(plan / (plan.sum(0) + 1e-7))


def _directions(rows: Tensor) -> Tensor:
    return rows.double() / (rows.double().norm(dim=1, keepdim=True) + 1e-9)


def _masses(rows: Tensor) -> Tensor:
    masses = rows.double().abs().sum(1) + 1e-9
    return masses / masses.sum()
