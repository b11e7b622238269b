"""What a closed-form classifier reads: the method's features, and beside them regions of several blocks' tokens."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class Regions:
    """Summarises a block's tokens: the class token if asked for, and the first so many of the `region_weights`."""

    with_class_token: bool
    count: int
    weights: Tensor = field(repr=False)
    _copies: DeviceCopies = field(default_factory=DeviceCopies, repr=False)

    def __call__(self, backbone: Backbone, tokens: Tensor) -> Tensor:
        normed = backbone.vit.norm(tokens)
        weights = self._copies.of({"all": self.weights}, "all", normed)
        pooled = weights[: self.count] @ normed[:, -backbone.patches :]
        regions = (pooled / pooled[:, :1].norm(dim=2, keepdim=True).clamp(min=1e-12)).flatten(1)
        return torch.cat([F.normalize(normed[:, 0]), regions], dim=1) if self.with_class_token else regions


class Readout:
    """`parts` are what it puts after the method's features. Those stand for the last block's class token."""

    def __init__(self, settings: ReadoutSettings, backbone: Backbone) -> None:
        count = min(settings.blocks, backbone.depth)
        blocks = [backbone.depth * (number + 1) // count - 1 for number in range(count)]
        regions = 4 if settings.regions and backbone.patches > 4 else 1
        weights, has_class_token = region_weights(math.isqrt(backbone.patches)), backbone.own_tokens > backbone.patches
        self._regions = {block: Regions(has_class_token, regions, weights) for block in blocks[:-1]}
        # The last block has lost most of the layout, and its halves would only add noise.
        self._regions |= {block: Regions(False, min(2, regions), weights) for block in blocks[-1:]}
        self.parts = tuple(
            Part(backbone.width, _LAYOUT_SHRINKAGE if number >= 2 else 1.0)
            for own in self._regions.values()
            for number in range(-own.with_class_token, own.count)
        )
        self._added = len(self.parts) * backbone.width
        if self._added > _WIDEST:
            raise InputError(
                f"readout.blocks={settings.blocks} adds {self._added:,} features, and the classifier takes at most "
                f"{_WIDEST:,}. Read fewer blocks, or set readout.regions=false."
            )

    def recording(self, backbone: Backbone) -> AbstractContextManager[dict[int, Tensor]]:
        """Surrounds the method's pass, and gives the `regions` for `joined`."""
        return backbone.recording(self._regions)

    def joined(self, features: Tensor, regions: dict[int, Tensor]) -> Tensor:
        """The readout (n, width). Each block's regions are in units of its mean patch's length."""
        if not self._regions:
            return features
        if missing := [block for block in self._regions if block not in regions]:
            raise InputError(
                f"readout.blocks needs the tokens of block {missing[0] + 1}, but the method does not run it through "
                "`backbone`. Call `backbone` or `backbone.run_block`, not `backbone.vit`, or set readout.blocks=0."
            )
        return torch.cat([F.normalize(features), *(regions[block] for block in self._regions)], dim=1)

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
