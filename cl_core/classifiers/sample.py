"""A uniform random sample of all training images' features, of bounded size, to calibrate on.

Every image draws a priority, and those with the lowest stay. So tasks merge without any knowing the others' sizes.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cl_core.precision import to_float64
from cl_core.transfers import upload

_COLUMNS = ("features", "labels", "priorities", "exposure")


class Candidates:
    """The `size` images of one task that could enter the sample."""

    def __init__(self, rows: np.ndarray, size: int, random: np.random.Generator) -> None:
        priorities = random.random(len(rows))
        chosen = np.argsort(priorities)[:size]
        self._priorities = torch.from_numpy(priorities[chosen])
        self._place_of = {row: place for place, row in enumerate(rows[chosen].tolist())}

    def sums(self, rows: Sequence[int], features: Tensor, labels: Tensor, exposure: Tensor) -> dict[str, Tensor]:
        """A batch's candidates in their places and zeros elsewhere, so that batches and workers add up."""
        features, size = to_float64(features), len(self._priorities)
        places = upload(torch.tensor([self._place_of.get(row, size) for row in rows]), features.device)
        selection = (torch.arange(size, device=features.device)[:, None] == places).to(features)
        return {
            "features": selection @ features,
            "labels": selection @ to_float64(labels),
            "exposure": selection @ to_float64(exposure),
            "priorities": selection.sum(1) * upload(self._priorities, features.device),
        }


def merged(earlier: dict[str, Tensor], candidates: dict[str, Tensor], size: int) -> dict[str, Tensor]:
    joined = {name: torch.cat([part[name] for part in (earlier, candidates) if name in part]) for name in _COLUMNS}
    return selected(joined, joined["priorities"].argsort(stable=True)[:size])


def selected(sample: dict[str, Tensor], chosen: Tensor) -> dict[str, Tensor]:
    return {name: sample[name][chosen] for name in _COLUMNS}
