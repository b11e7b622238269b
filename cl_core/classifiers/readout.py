"""What a closed-form classifier reads: the method's features, and beside them regions of several blocks' tokens."""

import math
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.classifiers.settings import ReadoutSettings
from cl_core.errors import InputError
from cl_core.models.backbone import Backbone
from cl_core.transfers import DeviceCopies

_WIDEST = 24_000
_LAYOUT_SHRINKAGE = 4.0
"""A layout that is chance in photos should not decide their class."""


class Part(NamedTuple):
    width: int
    shrinkage: float = 1.0
    """A factor on the Gaussian classifier's."""


class Readout:
    """`parts` are what it puts after the method's features. Those stand for the last block's class token."""

    def __init__(self, settings: ReadoutSettings, backbone: Backbone) -> None:
        count = min(settings.blocks, backbone.depth)
        self._blocks = [backbone.depth * (number + 1) // count - 1 for number in range(count)]
        self._leading = backbone.own_tokens - backbone.patches
        self._with_class_token = self._blocks[:-1] if self._leading else []
        side = math.isqrt(backbone.patches)
        pools = region_weights(side)[: None if settings.regions and side > 2 else 1]
        # The last block has lost most of the layout, and its halves would only add noise.
        self._pools = {str(block): pools[:2] if block == self._blocks[-1] else pools for block in self._blocks}
        self._on_device = DeviceCopies()
        self.parts = tuple(
            Part(backbone.width, _LAYOUT_SHRINKAGE if number >= 2 else 1.0)
            for block in self._blocks
            for number in range(-(block in self._with_class_token), len(self._pools[str(block)]))
        )
        self._added = len(self.parts) * backbone.width
        if self._added > _WIDEST:
            raise InputError(
                f"readout.blocks={settings.blocks} adds {self._added:,} features, and the classifier takes at most "
                f"{_WIDEST:,}. Read fewer blocks, or set readout.regions=false."
            )

    def recording(self, backbone: Backbone) -> AbstractContextManager[dict[int, Tensor]]:
        """Surrounds the method's pass, and gives the `tokens` for `joined`."""
        return backbone.recording(self._blocks)

    def joined(self, backbone: Backbone, features: Tensor, tokens: dict[int, Tensor]) -> Tensor:
        """The readout (n, width). Each block's regions are in units of its mean patch's length."""
        if not self._blocks:
            return features
        if missing := [block for block in self._blocks if block not in tokens]:
            raise InputError(
                f"readout.blocks needs the tokens of block {missing[0] + 1}, but the method does not run it through "
                "`backbone`. Call `backbone` or `backbone.run_block`, not `backbone.vit`, or set readout.blocks=0."
            )
        parts = [F.normalize(features)]
        for block in self._blocks:
            normed = backbone.vit.norm(tokens[block])
            pooled = self._on_device.of(self._pools, str(block), normed) @ normed[:, self._leading :]
            parts += [F.normalize(normed[:, 0])] if block in self._with_class_token else []
            parts.append((pooled / pooled[:, :1].norm(dim=2, keepdim=True).clamp(min=1e-12)).flatten(1))
        return torch.cat(parts, dim=1)

    def own_part(self, features: Tensor) -> Tensor:
        return features[..., : features.shape[-1] - self._added]


def region_weights(side: int) -> Tensor:
    """(4, side²) weights on a square of patches: their mean; the centre less that mean; and within the centre, the top
    less the bottom and the left less the right. The centre has half the side. Patches count by their area in it."""
    edges = torch.arange(side + 1).double() / side

    def mean_over(start: float, stop: float) -> Tensor:
        return edges.clamp(start, stop).diff() / (stop - start)

    whole, middle, halves = mean_over(0, 1), mean_over(0.25, 0.75), mean_over(0.25, 0.5) - mean_over(0.5, 0.75)
    mean = torch.outer(whole, whole)
    pools = [mean, torch.outer(middle, middle) - mean, torch.outer(halves, middle), torch.outer(middle, halves)]
    return torch.stack(pools).flatten(1)
