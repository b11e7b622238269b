"""Scores every image by a Gaussian classifier that was fitted without it and its copies."""

import numpy as np
import torch
from torch import Tensor

from cl_core.classifiers.gaussian import GaussianClassifier
from cl_core.classifiers.held_out_scores import best_temperature, gap_sums
from cl_core.classifiers.readout import Part
from cl_core.classifiers.settings import GaussianSettings
from cl_core.data.progress import Report, unreported
from cl_core.seeding import random_for

FOLDS = 5
_SETTINGS = GaussianSettings(cosine=True, centring=1, shrinkage=0.15)
"""Those of the recipe `frozen`."""
_ROWS_AT_ONCE = 2048
"""Only so many features are in float64 at a time."""
_CALIBRATION_SAMPLES = 500


def folds_of(labels: np.ndarray, twins: np.ndarray) -> np.ndarray:
    """Each image's fold. A class's images are dealt out in turn. Copies share their `twins`, and stay together."""
    _, firsts, image = np.unique(twins, return_index=True, return_inverse=True)
    shuffled = random_for("folds").permutation(len(firsts))
    dealt = shuffled[labels[firsts[shuffled]].argsort(kind="stable")]
    return (dealt.argsort() % FOLDS)[image]


def can_be_scored(labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Whether the other folds hold an image of each image's class, and one of another class."""
    counts = np.zeros((FOLDS, labels.max() + 1), int)
    np.add.at(counts, (folds, labels), 1)
    elsewhere = counts.sum(0) > counts
    return elsewhere[folds, labels] & (elsewhere.sum(1) > 1)[folds]


def cross_validated(
    features: Tensor, labels: np.ndarray, folds: np.ndarray, parts: tuple[Part, ...] = (), report: Report = unreported
) -> Tensor:
    """Calibrated logits (n, classes), from features (n, width) of any precision, which end in the readout's `parts`."""
    classifier, classes, targets = GaussianClassifier(_SETTINGS, parts), labels.max() + 1, torch.from_numpy(labels)
    draws = torch.from_numpy(random_for("contrast").standard_normal(len(labels)))

    def sums_over(rows: Tensor) -> dict[str, Tensor]:
        first, *others = rows.split(_ROWS_AT_ONCE)
        sums = classifier.sums(features[first], targets[first], classes, draws[first])
        for part in others:
            for name, value in classifier.sums(features[part], targets[part], classes, draws[part]).items():
                sums[name] += value
        return sums

    report("Cross-validating", 0, 2 * FOLDS)
    total, scores = sums_over(torch.arange(len(labels))), torch.zeros(len(labels), classes)
    for fold in np.unique(folds):
        report("Cross-validating", FOLDS + fold, 2 * FOLDS)
        rows = torch.from_numpy(np.flatnonzero(folds == fold))
        classifier.state = total
        classifier.state = classifier.fitted(sums_over(rows), sign=-1)
        for part in rows.split(_ROWS_AT_ONCE):
            scores[part] = classifier.scores(features[part]).float()
    sample = random_for("temperature").permutation(np.flatnonzero(can_be_scored(labels, folds)))[:_CALIBRATION_SAMPLES]
    return scores.div_(best_temperature(gap_sums(scores[sample].double(), targets[sample])).item())
