"""Calibrates a closed-form classifier's probabilities and the novelty score, on images that trained no weight.

The classifier is a function of sums, so at a task's end some of its images are left out by subtracting their features,
and scored by the rest. Only summaries of those scores are kept.
"""

import copy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cl_core.classifiers.class_sums import (
    added,
    class_means,
    class_sums,
    regrouped,
    regrouped_rows,
    with_empty_classes,
    with_empty_rows,
    without_classes,
)
from cl_core.classifiers.closed_form import Classifier
from cl_core.classifiers.held_out_scores import (
    best_temperature,
    gap_sums,
    novelty_histogram,
    novelty_quantiles,
    rescaled,
    turned,
)
from cl_core.classifiers.novelty import WEIGHTS, angles, fit_novelty, novelty
from cl_core.classifiers.settings import CalibrationSettings
from cl_core.precision import to_float64
from cl_core.transfers import DeviceCopies

FEWEST_SAMPLES = 10
FITTED = ("temperature", "known_novelty", *WEIGHTS)
"""The part of the state that prediction needs."""
_WIDEST_REFITTED = 1024
"""A wider classifier is solved again for one fold of five. Others are for each of ten."""


class HeldOut(NamedTuple):
    """Images that are in the classifier's sums, and trained no weight."""

    features: Tensor
    """(n, views, width), the image itself first."""
    labels: Tensor
    draws: Tensor
    copies: Tensor
    """How often each is in the sums."""
    novelty_features: Tensor
    """(n, views, width): what the novelty score reads."""

    def with_copies(self) -> "HeldOut":
        """The rows that leaving these images out must subtract."""
        rows = torch.repeat_interleave(self.copies)
        return HeldOut(*(column[rows] for column in self))


class Calibration:
    """`state` holds the `class_sums` of the features that the novelty score reads; held-out images' `novelties`
    and `gaps`; how many of the last task's were `checked` and right; and what `fit` found. It has the key `camera`
    once the user's own images have given the `novelties` and `gaps`, to which training images then add nothing."""

    def __init__(self, settings: CalibrationSettings, classifier: Classifier | None) -> None:
        self.size = settings.samples if classifier else 0
        self.state: dict[str, Tensor] = {}
        self._classifier, self._copies = classifier, DeviceCopies()

    @property
    def is_fitted(self) -> bool:
        return "known_novelty" in self.state

    @property
    def last_check(self) -> tuple[int, int]:
        """How many images of the last task a classifier without them was given, and how many it got right."""
        images, right = self.state["checked"].tolist() if "checked" in self.state else (0, 0)
        return images, right

    def sums(self, features: Tensor, labels: Tensor, classes: int) -> dict[str, Tensor]:
        return class_sums(to_float64(features), labels, classes)

    def with_task(self, sums: dict[str, Tensor], held_out: HeldOut) -> dict[str, Tensor]:
        """The state after a task that the classifier has been fitted to. It has to be fitted again."""
        assert self._classifier
        state, counts = added(self.state, sums), self._classifier.state["counts"]
        novelties = self.state.get("novelties", novelty_histogram(torch.zeros(0), held_out.labels[:0], 0))
        novelties = with_empty_rows(novelties, len(novelties), len(counts) - len(novelties))
        gaps, checked = self.state.get("gaps", torch.zeros(1).double()), torch.zeros(2).long()
        is_wide = self._classifier.state["class_sums"].shape[1] > _WIDEST_REFITTED
        folds = _folds(held_out, state["counts"], 5 if is_wide else 10)
        if folds:
            novelties = self._novelties_after(novelties, state, sums["counts"], folds)
        if refitted := folds[:1] if is_wide else folds:
            scores, labels = torch.cat([*map(self._scores_without, refitted)]), torch.cat([f.labels for f in refitted])
            # Earlier scores came from a classifier with fewer classes and images, and count for less. Those of a class
            # with unusually few images would say little about the others.
            if (is_usual := 2 * counts[labels] >= counts[counts > 0].median()).any() and not self._camera:
                fading = (1 - sums["counts"].sum() / counts.sum()) ** 2
                gaps = fading * gaps + gap_sums(scores[is_usual], labels[is_usual])
            checked = torch.tensor([len(labels), int((scores.argmax(1) == labels).sum())])
        return state | {"novelties": novelties, "gaps": gaps, "checked": checked} | self._camera

    def calibrate_on(self, scores: Tensor, features: Tensor, labels: Tensor) -> None:
        """Go by these images alone, which it has not learned. `features` are what the novelty score reads."""
        assert self._classifier
        novelties = novelty(to_float64(features), **fit_novelty(self.state))
        self.state.pop("temperature", None)
        self.state["novelties"] = novelty_histogram(novelties, labels, len(self.state["counts"]))
        self.state |= {"gaps": gap_sums(to_float64(scores) / _unit(self._classifier), labels), "camera": torch.ones(1)}

    def regroup(self, rows: Tensor, classes: int) -> None:
        """Give each class the label that is its entry in `rows`. Those that get the same one are merged."""
        if "novelties" not in self.state:
            return
        sums, novelties = regrouped(self.state, rows, classes), self.state["novelties"].clone()
        merged = (sums["counts"][rows] > self.state["counts"]).nonzero()[:, 0]
        for row, moved in zip(merged, novelty(class_means(self.state)[merged], **fit_novelty(sums)), strict=True):
            novelties[row] = turned(novelties[row], moved)
        self._replace(sums, regrouped_rows(novelties, rows, classes))

    def join(self, other: "Calibration") -> None:
        """Add one with the same labels. Scores of the user's own camera count before those of training images."""
        if not ("novelties" in self.state and "novelties" in other.state):
            self.state = {}
            return
        states = [each.state for each in (self, other) if each._camera] or [self.state, other.state]
        scores = {name: torch.stack([state[name] for state in states]).sum(0) for name in ("novelties", "gaps")}
        self.state = added(self.state, other.state) | scores | self._camera | other._camera

    def subtract(self, sums: dict[str, Tensor]) -> None:
        if "novelties" in self.state:
            self._replace(added(self.state, sums, sign=-1), self.state["novelties"])

    def insert_classes(self, first: int, count: int) -> None:
        if "novelties" in self.state:
            novelties = with_empty_rows(self.state["novelties"], first, count)
            self.state |= with_empty_classes(self.state, first, count) | {"novelties": novelties}

    def remove_classes(self, labels: list[int]) -> None:
        if "novelties" in self.state:
            novelties = self.state["novelties"].index_fill(0, torch.tensor(labels), 0)
            self._replace(without_classes(self.state, labels), novelties)

    def fit(self) -> None:
        """Fit it, unless few images were held out, or few of the classes had any."""
        if not (self._classifier and "novelties" in self.state):
            return
        present, novelties = self._classifier.state["counts"] > 0, self.state["novelties"]
        scored = novelties.sum(1).round()
        enough = scored.sum() >= FEWEST_SAMPLES and (self._camera or 2 * (scored > 0).sum() >= present.sum())
        self.state = {name: value for name, value in self.state.items() if name not in FITTED[1:]}
        # A class that was learned without these sums could not be told from an unknown one.
        if enough and torch.equal(self.state["counts"] > 0, present):
            self.state.setdefault("temperature", best_temperature(self.state["gaps"]) * _unit(self._classifier))
            # The camera's images show how often each class comes, and training images do not.
            quantiles = novelty_quantiles(novelties.sum(0, keepdim=True) if self._camera else novelties)
            self.state |= fit_novelty(self.state) | {"known_novelty": quantiles}

    def probabilities(self, scores: Tensor) -> Tensor:
        return (scores / self._copies.of(self.state, "temperature", scores)).softmax(1)

    def novelty(self, features: Tensor) -> Tensor:
        features = to_float64(features)
        return novelty(features, *(self._copies.of(self.state, name, features) for name in WEIGHTS))

    def threshold(self, share: float) -> float:
        """The novelty that this share of the known classes' images is expected to exceed."""
        return float(np.quantile(self.state["known_novelty"].numpy(), 1 - share, method="weibull"))

    @property
    def _camera(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.state.items() if name == "camera"}

    def _replace(self, sums: dict[str, Tensor], novelties: Tensor) -> None:
        """It then has to be fitted again."""
        self.state = sums | {"novelties": novelties, "gaps": self.state["gaps"]} | self._camera

    def _novelties_after(self, old: Tensor, state: dict[str, Tensor], new: Tensor, folds: list[HeldOut]) -> Tensor:
        """The `old` histogram with the folds' images. `state` has the sums with the task, and `new` its counts."""
        before, labels = state["counts"] - new, torch.cat([fold.labels for fold in folds])
        distances = torch.full((len(labels), len(new)), torch.inf, dtype=torch.float64)
        for fold, rows in zip(folds, distances.split([len(fold.labels) for fold in folds]), strict=True):
            left_out = fold.with_copies()
            others = added(state, self.sums(left_out.novelty_features, left_out.labels, len(new)), sign=-1)
            rows[:, state["counts"] > 0] = angles(fold.novelty_features[:, 0], **fit_novelty(others))
        # More classes leave a strange image more to be near. Old images gain from that as the task's own do, unless
        # those are too few to tell, or are near only to one another.
        had = (before > 0) | (torch.arange(len(new)) == labels[:, None])
        now, then = (each.amin(1) for each in (distances, distances.where(had, torch.inf)))
        strangest = max(1, len(labels) // 8)
        if len(labels) >= FEWEST_SAMPLES and _has_new_neighbour(state, before > 0):
            after, without = (each.topk(strangest).values.sum().clamp(min=1e-9) for each in (now, then))
            old = rescaled(old, after / without)
        if self._camera:
            return old
        # Scores against a mean of a few images no longer hold once the class has twice as many.
        return old * ((before >= FEWEST_SAMPLES) | (new < before))[:, None] + novelty_histogram(now, labels, len(new))

    def _scores_without(self, fold: HeldOut) -> Tensor:
        """The images' scores, had they not been added to the sums, in that classifier's `_unit`."""
        assert self._classifier
        classifier, classes = copy.copy(self._classifier), len(self._classifier.state["counts"])
        features, labels, draws, *_ = fold.with_copies()
        classifier.state = classifier.fitted(classifier.sums(features, labels, classes, draws), sign=-1)
        return classifier.scores(fold.features[:, 0]) / _unit(classifier)


def _folds(images: HeldOut, counts: Tensor, parts: int) -> list[HeldOut]:
    """Each takes one of so many `parts` of a class's `counts`, or one image, but never a class's only one."""
    numbers = torch.zeros_like(images.labels)
    for label in images.labels.unique():
        copies = images.copies[members := images.labels == label]
        numbers[members] = torch.arange(len(copies)) // max(1, int(counts[label]) // (parts * int(copies.max())))
    numbers[counts[images.labels] <= images.copies] = -1
    chosen = (numbers == number for number in numbers[numbers >= 0].unique())
    return [HeldOut(*(column[rows] for column in images)) for rows in chosen]


def _has_new_neighbour(sums: dict[str, Tensor], is_old: Tensor) -> bool:
    """Whether a new class is the nearest to some old one."""
    directions, is_old = fit_novelty(sums)["directions"], is_old[sums["counts"] > 0]
    nearest = (directions @ directions.T).fill_diagonal_(-torch.inf).argmax(1)
    return bool((is_old & ~is_old[nearest]).any())


def _unit(classifier: Classifier) -> Tensor:
    """By how much a class's mean outscores the other means in its class. All scores grow and shrink with it."""
    present = classifier.state["counts"] > 0
    means = class_means(classifier.state)[present]
    leads = classifier.state["weight"][present] * (means - means.mean(0))
    return (leads.sum() / max(1, len(means) - 1)).clamp(min=1e-12)
