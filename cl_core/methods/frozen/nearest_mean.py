"""Nearest class mean: nothing trains, and an image gets the class whose prototype has the highest cosine."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.contract import Method, Stage, TaskWork
from cl_core.methods.frozen.settings import NearestMeanSettings
from cl_core.models.backbone import Backbone
from cl_core.precision import to_float64


class NearestMean(Method):
    """`sums` (classes seen, D) grows by rows with new classes, and by value with new domains."""

    Settings = NearestMeanSettings
    takes_any_labels = True
    sums: Tensor

    def __init__(self, settings: NearestMeanSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.register_buffer("sums", torch.zeros(0, backbone.width))

    def add_task(self, task: Task) -> None:
        self.sums = F.pad(self.sums, (0, 0, 0, task.classes.stop - len(self.sums)))

    def stages(self, task: Task) -> Sequence[Stage]:
        return []

    def end_task(self, task: Task, work: TaskWork) -> None:
        self.sums += self.sums_of_task(work)

    def sums_of_task(self, work: TaskWork) -> Tensor:
        def measure(batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
            features = self.backbone(batch.images)
            return features, {"sums": to_float64(F.one_hot(batch.labels, len(self.sums))).T @ to_float64(features)}

        return work.sum_with_features(measure)["sums"].to(self.sums)

    def remove_classes(self, labels: list[int]) -> None:
        self.sums[labels] = 0

    def scores(self, features: Tensor) -> Tensor:
        cosines = F.normalize(features, dim=1) @ F.normalize(self.sums, dim=1).T
        # The domains so far may lack a class, which then cannot be predicted.
        return (cosines / self.settings.temperature).masked_fill(~self.sums.any(1), -torch.inf)
