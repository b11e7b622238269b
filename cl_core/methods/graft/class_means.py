"""Graft's head, which does not train: cosines with the class means."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.precision import to_float64


class ClassSums(NamedTuple):
    sums: Tensor
    """(classes, D)"""
    counts: Tensor


def class_sums(features: Tensor, labels: Tensor, classes: int) -> ClassSums:
    members = to_float64(F.one_hot(labels, classes))
    return ClassSums(members.T @ to_float64(features), members.sum(0))


def centred_cosines(features: Tensor, sums: Tensor, counts: Tensor) -> Tensor:
    """(n, classes), about the mean of the class means. A class with no image yet gets −∞."""
    means, present = sums / counts.clamp(min=1)[:, None], counts > 0
    centre = (means * present[:, None]).sum(0) / present.sum()
    return (F.normalize(features - centre) @ F.normalize(means - centre).T).masked_fill(~present, -torch.inf)


def held_out_gain(
    before: Tensor, after: Tensor, labels: Tensor, held_out: Tensor, old: ClassSums, temperature: float
) -> Tensor:
    """The points of probability that the held-out images' true classes gain from the features `before` to those
    `after`: their mean less its standard error. The class means are the `old` ones and the other images'."""

    def probabilities(features: Tensor) -> Tensor:
        new = class_sums(features[~held_out], labels[~held_out], len(old.counts))
        cosines = centred_cosines(features[held_out].double(), old.sums + new.sums, old.counts + new.counts)
        return 100 * (cosines / temperature).softmax(1).gather(1, labels[held_out, None])

    gains = probabilities(after) - probabilities(before)
    return gains.mean() - (gains.std() / len(gains) ** 0.5 if len(gains) > 1 else gains.abs().sum())
