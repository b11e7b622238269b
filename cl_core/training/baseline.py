"""The baseline that training has to beat: the frozen backbone with the run's own classifier."""

from cl_core.methods.nearest_mean import NearestMean
from cl_core.training.experiment import Experiment


def frozen_counterpart(experiment: Experiment) -> Experiment:
    """The nearest class mean stands in for a method's own heads."""
    return experiment.model_copy(
        update={
            "method": NearestMean.Settings(name="nearest-mean"),
            "gaussian": experiment.gaussian.model_copy(update={"follow_drift": False}),
            "train": experiment.train.model_copy(update={"compile": False}),
        }
    )
