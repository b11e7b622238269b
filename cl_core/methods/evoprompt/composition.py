"""Compositional classifier initialisation (CCI)."""

import torch
import torch.nn.functional as F
from torch import Tensor


def compose_rows(new: Tensor, old: Tensor, old_rows: Tensor, slice_width: int, temperature: float) -> Tensor:
    """Head rows (new classes, D), from the `new` and `old` classes' prototypes and the old classes' rows.

    Each slice of a new row mixes that slice of the old rows, by how alike the prototypes are within it.
    """
    new, old, old_rows = (rows.unflatten(1, (-1, slice_width)) for rows in (new, old, old_rows))
    cosines = torch.einsum("nsw,osw->nso", F.normalize(new, dim=-1), F.normalize(old, dim=-1))
    return torch.einsum("nso,osw->nsw", (cosines / temperature).softmax(-1), old_rows).flatten(1)
