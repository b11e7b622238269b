"""Class prototypes: the mean feature of each class's training images."""

import torch.nn.functional as F
from torch import Tensor

from cl_core.data.batches import Batch
from cl_core.methods.contract import Method, TaskWork
from cl_core.models.backbone import Backbone
from cl_core.precision import to_float64


def sum_by_class(backbone: Backbone, classes: range, work: TaskWork) -> Tensor:
    """The sum (classes, width) of each class's prompt-free features. For a cosine, a sum is as good as a mean."""

    def measure(batch: Batch) -> dict[str, Tensor]:
        members = F.one_hot(batch.labels - classes.start, len(classes))
        return {"sums": to_float64(members).T @ to_float64(backbone(batch.images))}

    return work.sum_over_task(measure)["sums"]


def labelled_features(method: Method, work: TaskWork) -> tuple[Tensor, Tensor]:
    """The method's features (images, width) of the task's unaugmented images, and their labels, on the CPU."""
    found = work.collect(lambda batch: {"features": method(batch).features, "labels": batch.labels})
    return found["features"], found["labels"]
