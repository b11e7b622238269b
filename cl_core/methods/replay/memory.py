"""A replay memory, which names images and holds none of their pixels, and the choice of those images."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Memory(NamedTuple):
    """Integers, one of each for an image. They are in the order of the `rows`."""

    rows: Tensor
    labels: Tensor
    ranks: Tensor
    """A class that must give up images keeps those of the lowest."""


def merged(*parts: Memory) -> Memory:
    whole = Memory(*map(torch.cat, zip(*parts, strict=True)))
    return Memory(*(values[whole.rows.argsort()] for values in whole))


def trimmed(memory: Memory, per_class: int) -> Memory:
    stays = torch.zeros(len(memory.rows), dtype=torch.bool)
    for label in memory.labels.unique():
        members = (memory.labels == label).nonzero()[:, 0]
        stays[members[memory.ranks[members].argsort()[:per_class]]] = True
    return Memory(*(values[stays] for values in memory))


def herding_ranks(features: Tensor, labels: Tensor, most: int) -> Tensor:
    """The step at which herding takes each image of its class, or `most` for one that it has not taken by then."""
    ranks = torch.full((len(labels),), most)
    for label in labels.unique():
        members = (labels == label).nonzero()[:, 0]
        unit = F.normalize(features[members].double())
        offsets, taken = unit - unit.mean(0), torch.zeros_like(unit[0])
        for step in range(min(most, len(members))):
            # Rounded, so that rounding errors do not choose between equally good images, as in a class of two.
            errors = (taken + offsets).norm(dim=1).round(decimals=9).masked_fill(ranks[members] < most, torch.inf)
            best = errors.argmin()
            ranks[members[best]], taken = step, taken + offsets[best]
    return ranks
