"""Chooses the training images that take no part in a task's steps."""

import math

import numpy as np
import torch
from torch import Tensor

_MOST_PER_CLASS = 10


def distinct(twins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The position of each image's first copy, in order, and its number of copies."""
    _, firsts, copies = np.unique(twins, return_index=True, return_counts=True)
    order = firsts.argsort()
    return firsts[order], copies[order]


def hold_out(labels: Tensor, share: float, *, leaving: int = 1) -> Tensor:
    """A random mask over the images: that share of each class, but at most ten, `leaving` it at least so many."""
    mask = torch.zeros(len(labels), dtype=torch.bool)
    for label in labels.unique() if share else ():
        members = (labels == label).nonzero()[:, 0]
        count = max(0, min(math.ceil(share * len(members)), _MOST_PER_CLASS, len(members) - leaving))
        mask[members[torch.randperm(len(members))[:count]]] = True
    return mask
