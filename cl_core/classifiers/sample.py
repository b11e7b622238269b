"""Gathers the features of some of a task's images, to calibrate on. They are never stored."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cl_core.data.held_out import distinct
from cl_core.precision import to_float64
from cl_core.transfers import upload


class Sample:
    def __init__(self, rows: np.ndarray, twins: np.ndarray, size: int, random: np.random.Generator) -> None:
        """It has at most `size` of the rows, in a random order. Of rows with the same `twins`, it has only one."""
        firsts, copies = distinct(twins)
        chosen = random.permutation(len(firsts))[:size]
        self._place_of = {row: place for place, row in enumerate(rows[firsts[chosen]].tolist())}
        self._copies = dict(zip(self._place_of, copies[chosen].tolist(), strict=True))

    def sums(self, rows: Sequence[int], **values: Tensor) -> dict[str, Tensor]:
        """A batch's values (n, ...) in their places and zeros elsewhere, so that batches and workers add up.

        `copies` is added: how many rows have that image.
        """
        values["copies"] = torch.tensor([self._copies.get(row, 0) for row in rows])
        size, placed = len(self._place_of), {}
        places = torch.tensor([self._place_of.get(row, size) for row in rows])
        for name, value in values.items():
            value = to_float64(value)
            placed[name] = value.new_zeros(size + 1, *value.shape[1:]).index_add_(
                0, upload(places, value.device), value
            )
        return {name: value[:size] for name, value in placed.items()}
