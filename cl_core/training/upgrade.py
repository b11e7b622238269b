"""Brings the checkpoints of earlier releases into today's form, as they are restored."""

from collections.abc import Iterable

import torch

from cl_core.classifiers.calibration import FEWEST_SAMPLES, FITTED, Calibration, HeldOut
from cl_core.classifiers.closed_form import Classifier
from cl_core.classifiers.products import compact
from cl_core.data.scenario import Task
from cl_core.training.state import Progress, Snapshot, under


def count_steps(progress: Progress, steps: Iterable[int]) -> None:
    """0.1.0 stored no `steps`, and no offset for a loss part that began late."""
    if len(progress.steps) < len(progress.seconds):
        taken, progress.steps = progress.steps_taken, [count if progress.losses else 0 for count in steps]
        progress.losses = {name: [None] * (taken - len(values)) + values for name, values in progress.losses.items()}


def tensors(snapshot: Snapshot, method: str, tasks: list[Task], follows_drift: bool) -> Snapshot:
    """0.2.0 stored wide products whole, and none of graft's weights from before a task."""
    found = dict(snapshot.tensors)
    for name in ["classifier.products", "calibration.products", *["method.kept.products"] * (method == "ranpac")]:
        if name in found and found[name].ndim == 2:
            found[name] = compact(found[name])
    if method == "graft" and follows_drift and snapshot.progress.step and tasks[:-1] and not snapshot.part("before"):
        # Within a task, only the unmerged update and the new classes have changed.
        weights = {name: value for name, value in snapshot.part("method").items() if not name.startswith("kept.")}
        by_class = {name: weights[name][: tasks[-2].classes.stop] for name in ("sums", "counts")}
        found |= under("before", weights | by_class)
    return Snapshot(snapshot.progress, found)


def replace_feature_sample(calibration: Calibration, classifier: Classifier | None) -> None:
    """0.2.0 kept features of training images. They are scored once more and dropped. What was fitted to them stays."""
    if not classifier or "features" not in calibration.state:
        return
    stored, calibration.state = calibration.state, {}
    usable = stored["exposure"] <= 0  # 1 marked the images that trained a weight
    usable = usable if usable.sum() >= FEWEST_SAMPLES else torch.ones_like(usable)
    # The Gaussian classifier's sums also served the novelty score.
    sums = stored if "products" in stored else classifier.state
    sums = {name: sums[name] for name in ("counts", "class_sums", "products")}
    if torch.equal(stored["counts"] > 0, sums["counts"] > 0):
        features, labels = stored["features"][usable, None].double(), stored["labels"][usable]
        held_out = HeldOut(features, labels, torch.zeros(len(labels)), torch.ones_like(labels), features)
        calibration.state = calibration.with_task(sums, held_out)
    if "whitening" in stored:
        scales, axes = torch.linalg.eigh(stored["whitening"])
        stored["axes"] = (axes * (1 - scales / scales.max()).clamp(min=0).sqrt()).T.contiguous()
        calibration.state |= {name: stored[name] for name in FITTED}
