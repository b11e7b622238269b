"""Calibrates a closed-form classifier's probabilities and the novelty score, by cross-validation on training images.

The classifier is a function of sums, so a fold is left out by subtracting its features. No image is read again.
"""

import copy
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from cl_core.classifiers import Classifier
from cl_core.classifiers.class_sums import added, class_sums, with_empty_classes, without_classes
from cl_core.classifiers.gaussian import GaussianClassifier
from cl_core.classifiers.novelty import WEIGHTS, fit_novelty, novelty
from cl_core.classifiers.sample import merged, selected
from cl_core.precision import to_float64
from cl_core.settings import Settings
from cl_core.transfers import DeviceCopies

FEWEST_SAMPLES = 10
_FOLDS = 10


class CalibrationSettings(Settings):
    samples: Annotated[int, Field(ge=0, le=100_000)] = 1000
    """The model keeps the features of at most so many training images, to calibrate on after every update. They never
    decide a label. 0 keeps none, and leaves the model uncalibrated."""


class Calibration:
    """`state` holds the sample, the `counts` by class of the images that it was drawn from, and what `fit` found.

    The Gaussian classifier's sums also serve the novelty score. For another classifier, such sums are in `state` too.
    """

    def __init__(self, settings: CalibrationSettings, classifier: Classifier | None) -> None:
        self.size = settings.samples if classifier else 0
        self.state: dict[str, Tensor] = {}
        self._classifier, self._shares_sums = classifier, isinstance(classifier, GaussianClassifier)
        self._copies = DeviceCopies()

    @property
    def is_fitted(self) -> bool:
        return "temperature" in self.state

    def sums(self, features: Tensor, labels: Tensor, classes: int) -> dict[str, Tensor]:
        """One batch's part of what `add` needs besides the candidates."""
        if self._shares_sums:
            return {"counts": to_float64(F.one_hot(labels, classes)).sum(0)}
        return class_sums(to_float64(features), labels, classes)

    def add(self, sums: dict[str, Tensor], dtype: torch.dtype) -> None:
        """Take a task's `sums` and candidates. It has to be fitted again."""
        if not self.size:
            self.state = {}
            return
        new = sums | {"features": sums["features"].to(dtype), "labels": sums["labels"].long()}
        self.state = added(self.state, sums) | merged(self.state, new, self.size)

    def move(self, matrix: Tensor, shift: Tensor) -> None:
        """Let the sample follow the drift that the classifier's sums follow."""
        if (features := self.state.get("features")) is not None:
            self.state["features"] = (features.double() @ matrix + shift).to(features.dtype)

    def insert_classes(self, first: int, count: int) -> None:
        if self.state:
            labels = self.state["labels"]
            self.state |= with_empty_classes(self.state, first, count) | {"labels": labels + count * (labels >= first)}

    def remove_classes(self, labels: list[int]) -> None:
        if self.state:
            rest = selected(self.state, ~torch.isin(self.state["labels"], torch.tensor(labels)))
            self.state = without_classes(self.state, labels) | rest

    def fit(self) -> None:
        """Fit it, unless the sample is too small, or misses a class that was learned without one."""
        if not (self._classifier and self.state):
            return
        counts = self._classifier.state["counts"]
        sample = selected(self.state, counts[self.state["labels"]] > 1)  # a class's only image cannot be left out
        if len(sample["labels"]) < FEWEST_SAMPLES or not torch.equal(self.state["counts"] > 0, counts > 0):
            return
        order = sample["labels"].argsort(stable=True)  # so that every class is spread over the folds
        folds = [selected(sample, order[start::_FOLDS]) for start in range(_FOLDS)]
        scores, novelties = zip(*(self._left_out(fold["features"], fold["labels"]) for fold in folds), strict=True)
        labels, exposure = (torch.cat([fold[name] for fold in folds]) for name in ("labels", "exposure"))
        self.state |= fit_novelty(self._feature_sums()) | {
            "temperature": fit_temperature(torch.cat(scores), labels),
            "known_novelty": as_if_unseen(torch.cat(novelties), exposure).sort().values,
        }

    def probabilities(self, scores: Tensor) -> Tensor:
        return (scores / self._copies.of(self.state, "temperature", scores)).softmax(1)

    def novelty(self, features: Tensor) -> Tensor:
        features = to_float64(features)
        return novelty(features, *(self._copies.of(self.state, name, features) for name in WEIGHTS))

    def threshold(self, share: float) -> float:
        """The novelty that this share of the known classes' images is expected to exceed."""
        return float(np.quantile(self.state["known_novelty"].numpy(), 1 - share, method="weibull"))

    def _feature_sums(self) -> dict[str, Tensor]:
        return self._classifier.state if self._classifier and self._shares_sums else self.state

    def _left_out(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The scores and novelty of these features, had their images not been added to the sums."""
        assert self._classifier
        features, classifier, classes = features.double(), copy.copy(self._classifier), len(self.state["counts"])
        classifier.state = classifier.fitted(_negated(classifier.sums(features, labels, classes)))
        others = added(self._feature_sums(), _negated(class_sums(features, labels, classes)))
        return classifier.scores(features), novelty(features, **fit_novelty(others))


def as_if_unseen(novelties: Tensor, exposure: Tensor) -> Tensor:
    """Images that trained the weights look less strange than new ones. Scale theirs up to the held-out images' mean."""
    trained, held_out = exposure > 0, exposure < 0
    if min(int(trained.sum()), int(held_out.sum())) < FEWEST_SAMPLES:
        return novelties
    factor = novelties[held_out].mean() / novelties[trained].mean().clamp(min=1e-30)
    return torch.where(trained, novelties * factor.clamp(min=1), novelties)


def fit_temperature(scores: Tensor, labels: Tensor) -> Tensor:
    """The divisor of the scores (n, classes) with the lowest cross-entropy.

    As in Platt's scaling, each image's best wrong class gets 1 / (n + 2) of its target. Else a sample without an error
    would make every probability 1.
    """
    possible = scores.isfinite()
    gaps = (scores - scores.gather(1, labels[:, None])).where(possible, 0)
    rivals = gaps.masked_fill(~possible, -torch.inf).scatter(1, labels[:, None], -torch.inf).amax(1)
    if not (rivals.isfinite().all() and rivals.any()):
        return scores.new_ones(())
    target, usual = rivals.mean() / (len(labels) + 2), rivals.abs().mean()
    low, high = usual / 1e3, usual * 1e3
    for _ in range(50):  # the loss is convex in 1 / temperature, and this is its slope
        middle = (low * high).sqrt()
        expected = ((scores / middle).softmax(1) * gaps).sum(1).mean()
        low, high = (middle, high) if expected > target else (low, middle)
    return high


def _negated(sums: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: -value for name, value in sums.items()}
