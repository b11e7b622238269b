"""Random unit vectors that are orthogonal to earlier ones."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cl_core.methods.coda_prompt import orthonormal_tail


def orthonormal_after(earlier: Sequence[Tensor], like: Tensor) -> Tensor:
    """New rows (count, D) on the CPU, to replace `like`. Past D rows in all, they avoid only the latest that fit."""
    count, width = like.shape
    rows = torch.cat([torch.zeros(0, width), *(part.cpu() for part in earlier)]).double()
    for drawn in torch.randn(count, width, dtype=torch.float64).split(width):
        rows = torch.cat([rows, orthonormal_tail(torch.cat([rows, drawn])[-width:], len(drawn))])
    return rows[-count:].to(like.dtype)
