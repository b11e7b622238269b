"""Brings a model's state as 0.2.0 stored it into today's form."""

import torch
from torch import Tensor

from cl_core.classifiers.calibration import FEWEST_SAMPLES, FITTED, Calibration, HeldOut
from cl_core.classifiers.closed_form import Classifier
from cl_core.data.scenario import Task


def replace_feature_sample(calibration: Calibration, classifier: Classifier) -> None:
    """It kept features of training images. They are scored once more and dropped, and what was fitted to them stays."""
    stored, calibration.state = calibration.state, {}
    usable = stored["exposure"] <= 0  # 1 marked the images that trained a weight
    usable = usable if usable.sum() >= FEWEST_SAMPLES else torch.ones_like(usable)
    # The Gaussian classifier's sums also served the novelty score.
    sums = stored if "products" in stored else classifier.state
    sums = {name: sums[name] for name in ("counts", "class_sums", "products")}
    if torch.equal(stored["counts"] > 0, sums["counts"] > 0):
        features, labels = stored["features"][usable, None].double(), stored["labels"][usable]
        calibration.state = calibration.with_task(sums, HeldOut(features, labels, torch.zeros(len(labels))))
    if "whitening" in stored:
        scales, axes = torch.linalg.eigh(stored["whitening"])
        stored["axes"] = (axes * (1 - scales / scales.max()).clamp(min=0).sqrt()).T.contiguous()
        calibration.state |= {name: stored[name] for name in FITTED}


def graft_before_task(weights: dict[str, Tensor], earlier: Task) -> dict[str, Tensor]:
    """Graft stored no weights from before a task. Within one, its own have not changed but for the unmerged update."""
    by_class = {name: weights[name][: earlier.classes.stop] for name in ("sums", "counts")}
    return weights | by_class
