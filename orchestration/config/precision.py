"""Tells when `train.precision=auto` cannot keep what it gave, because a run or a model has moved to another device."""

from cl_core.training.experiment import Experiment
from cl_core.training.model import ContinualModel


def precision_change(experiment: Experiment, earlier: str | None, model: ContinualModel) -> str | None:
    """A warning, if `auto` gives another precision than it did."""
    if experiment.train.precision != "auto" or earlier in (None, now := model.precision):
        return None
    device = model.device.type
    return f"it was trained in {earlier}, but train.precision=auto gives {now} on this {device}. Rounding differs."
