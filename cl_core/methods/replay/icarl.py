"""iCaRL (Rebuffi et al., CVPR 2017): replay with distillation, and prediction by the kept images' class means."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.contract import Output, Replay, TaskWork
from cl_core.methods.replay.er import ER
from cl_core.methods.replay.settings import ICaRLSettings
from cl_core.models.backbone import Backbone
from cl_core.transfers import upload

_TEMPERATURE = 0.05
"""Of the cosines with the means. It shapes a prediction's probability, and never changes its label."""


class ICaRL(ER):
    """Each class's sigmoid learns from the labels if the task has that class, and else from the previous model."""

    Settings = ICaRLSettings
    keeps_previous = True
    means: Tensor

    def __init__(self, settings: ICaRLSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.register_buffer("means", torch.zeros(0, backbone.width))

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        self.means = F.pad(self.means, (0, 0, 0, task.classes.stop - len(self.means)))
        self._taught = torch.isin(torch.arange(len(self.means)), torch.tensor(list(task.labels)))

    def replay(self) -> Replay:
        return super().replay()._replace(in_epochs=True)

    def forward(self, batch: Batch) -> Output:
        features = self.backbone(batch.images)
        if not (self.training and self.previous):
            return Output(features)
        with torch.no_grad():
            targets = self.previous.logits(self.previous(batch).features).sigmoid()
        targets = F.pad(targets, (0, len(self.means) - targets.shape[1]))
        return Output(features, losses={"distillation": self._binary_loss(features, targets, ~self._taught)})

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Tensor:
        return self._binary_loss(features, F.one_hot(labels, len(self.means)).to(features.dtype), self._taught)

    def end_task(self, task: Task, work: TaskWork) -> None:
        super().end_task(task, work)
        assert self.memory
        features = work.collect(lambda batch: {"features": self(batch).features}, self.memory.rows.tolist())["features"]
        members = F.one_hot(self.memory.labels, len(self.means)).double()
        self.means.copy_(F.normalize(members.T @ F.normalize(features.double())).to(self.means.dtype))

    def remove_classes(self, labels: list[int]) -> None:
        self.means[[label for label in labels if label < len(self.means)]] = 0

    def scores(self, features: Tensor) -> Tensor:
        if self.current_stage:  # the new classes get their means when the task ends
            return self.logits(features)
        return (F.normalize(features) @ self.means.T / _TEMPERATURE).masked_fill(~self.means.any(1), -torch.inf)

    def _binary_loss(self, features: Tensor, targets: Tensor, classes: Tensor) -> Tensor:
        """These classes' part of each image's mean over all classes."""
        losses = F.binary_cross_entropy_with_logits(self.logits(features), targets, reduction="none")
        return (losses * upload(classes, losses.device)).mean(1)
