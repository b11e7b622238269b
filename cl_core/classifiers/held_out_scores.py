"""Summaries of held-out images' scores that add up over tasks, and hold no row for any image."""

import numpy as np
import torch
from torch import Tensor

_NOVELTIES = 2 * torch.linspace(0, 1, 1024, dtype=torch.float64) ** 4
"""The bins. They crowd near 0, since some backbones give all images much the same features."""
_EDGES = (_NOVELTIES[:-1] + _NOVELTIES[1:]) / 2
_TEMPERATURES = torch.logspace(-5, 2, 256, dtype=torch.float64)
_QUANTILES = 999


def novelty_histogram(novelties: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(classes, bins)"""
    return _NOVELTIES.new_zeros(classes, len(_NOVELTIES)).index_add_(0, labels, _shares(novelties))


def rescaled(histogram: Tensor, factor: Tensor) -> Tensor:
    """The histogram, had every novelty been multiplied by the factor."""
    return histogram @ _shares(_NOVELTIES * factor)


def turned(histogram: Tensor, novelty: Tensor) -> Tensor:
    """A class's histogram, had its direction turned so that its mean has this novelty. Cosines then shrink alike."""
    return histogram @ _shares(1 - (1 - _NOVELTIES) * (1 - novelty))


def _shares(novelties: Tensor) -> Tensor:
    """(n, bins). Each is shared between its two nearest bins, so that rounding cannot make it jump."""
    place = torch.from_numpy(np.interp(novelties.numpy(), _NOVELTIES.numpy(), np.arange(len(_NOVELTIES))))
    return (1 - (place[:, None] - torch.arange(len(_NOVELTIES))).abs()).clamp(min=0)


def novelty_quantiles(histogram: Tensor) -> Tensor:
    """The novelties that 1, 2, … 999 in 1,000 new images stay under. Every class counts alike."""
    counts = histogram.sum(1, keepdim=True)
    by_class = (histogram / counts.clamp(min=1e-9))[counts[:, 0] > 0.5]
    images = len(by_class) ** 2 / (1 / counts[counts > 0.5]).sum()  # as many of equal weight would tell as much
    # A new image is as likely to fall into any of the gaps between these, or beyond either end.
    levels = (torch.arange(1, _QUANTILES + 1) / (_QUANTILES + 1) * (images + 1) - 0.5) / images
    below = by_class.mean(0).cumsum(0)
    wanted = levels.clamp(0.5 / images, 1 - 0.5 / images) - 1e-9
    return torch.from_numpy(np.interp(wanted.numpy(), below[:-1].numpy(), _EDGES.numpy()))


def gap_sums(scores: Tensor, labels: Tensor) -> Tensor:
    """Over the images, with gaps counted from the true class's score (n, classes): their number, the best wrong class's
    gap, and for each of a row of temperatures the expected gap, which is the cross-entropy's slope."""
    possible = scores.isfinite()
    gaps = (scores - scores.gather(1, labels[:, None])).where(possible, 0)
    rivals = gaps.masked_fill(~possible, -torch.inf).scatter(1, labels[:, None], -torch.inf).amax(1)
    groups = _TEMPERATURES[:, None, None].split(max(1, 2**20 // scores.numel()))
    expected = [((scores / temperatures).softmax(2) * gaps).sum((1, 2)) for temperatures in groups]
    sums = torch.cat([scores.new_tensor([len(labels), rivals.sum()]), *expected])
    return sums if rivals.isfinite().all() else torch.zeros_like(sums)  # a single class has no rival


def best_temperature(sums: Tensor) -> Tensor:
    """The divisor of the scores with the lowest cross-entropy, from their `gap_sums`.

    As in Platt's scaling, each image's best wrong class gets 1 / (n + 2) of its target. Else images without an error
    would make every probability 1.
    """
    if not sums[0]:
        return sums.new_ones(())
    slopes = sums[1] / (sums[0] + 2) - sums[2:]  # they rise with the temperature
    return torch.tensor(np.interp(0, slopes.cummax(0).values.numpy(), _TEMPERATURES.log().numpy())).exp()
