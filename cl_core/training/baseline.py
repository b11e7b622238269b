"""The baseline that training has to beat: the frozen backbone with the run's own classifier."""

from cl_core.data.batches import Batch
from cl_core.methods.contract import Output
from cl_core.methods.nearest_mean import NearestMean
from cl_core.training.experiment import Experiment


class Frozen(NearestMean):
    """Computes a test image's features once. It stands in for a method's own heads with the nearest class mean."""

    def forward(self, batch: Batch) -> Output:
        return Output(batch.remembered("features", lambda: self.backbone(batch.images)))


def frozen_counterpart(experiment: Experiment) -> Experiment:
    return experiment.model_copy(
        update={
            "method": Frozen.Settings(name=f"{__name__}:Frozen"),
            "gaussian": experiment.gaussian.model_copy(update={"follow_drift": False}),
            "train": experiment.train.model_copy(update={"compile": False}),
        }
    )
