"""SSIAT (Tan et al., CVPR 2024): one set of adapters keeps training, and old classes' means follow the features."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.adapters.settings import SSIATSettings
from cl_core.methods.contract import Method, Output, Stage, TaskWork
from cl_core.methods.shared.alignment import aligned, gaussians_to_keep, gaussians_without, kept_gaussians
from cl_core.methods.shared.mlp_adapters import AdapterSet, cosines
from cl_core.methods.shared.prototypes import labelled_features
from cl_core.models.backbone import Backbone
from cl_core.models.heads import clear_rows


class SSIAT(Method):
    """`weight` (classes, D) is a cosine head. `kept` holds the Gaussians and, within a task, its features `before`."""

    Settings = SSIATSettings
    settings: SSIATSettings

    def __init__(self, settings: SSIATSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.adapters = AdapterSet(settings, backbone)
        self.weight = nn.Parameter(torch.zeros(0, backbone.width))

    def add_task(self, task: Task) -> None:
        rows = nn.init.trunc_normal_(torch.empty(task.classes.stop - len(self.weight), self.backbone.width), std=0.02)
        self.weight = nn.Parameter(torch.cat([self.weight.detach(), rows.to(self.weight)]))
        self.classes = task.classes

    def begin_task(self, task: Task, work: TaskWork) -> None:
        if task.index and self.settings.align:
            self.kept["before"], _ = labelled_features(self, work)

    def stages(self, task: Task) -> Sequence[Stage]:
        return [Stage(part=(1 - self.settings.later_share, 1)) if task.index else Stage()]

    def forward(self, batch: Batch) -> Output:
        return Output(self.backbone(batch.images, adapters=self.adapters.by_block()))

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Tensor:
        first = self.classes.start
        return F.cross_entropy(self.scores(features)[:, first:], labels - first, reduction="none")

    def end_task(self, task: Task, work: TaskWork) -> None:
        if not self.settings.align:
            return
        after, labels = labelled_features(self, work)
        self.kept |= work.compute_once(lambda: gaussians_to_keep(task, after, labels, ridge=1e-3))
        if task.index:
            before, old = self.kept.pop("before"), [f"gaussians.{index}.means" for index in range(task.index)]
            self.kept |= work.compute_once(lambda: {key: shifted_means(self.kept[key], before, after) for key in old})
            gaussians = kept_gaussians(self.kept, task.index + 1)
            (weight,) = work.compute_once(lambda: aligned([self.weight], self._loss_of, gaussians, self.settings))
            self.weight.copy_(weight)

    def remove_classes(self, labels: list[int]) -> None:
        self.kept |= gaussians_without(self.kept, labels)
        clear_rows(labels, range(len(self.weight)), self.weight, value=0.02)  # a cosine has no gradient at zero

    def scores(self, features: Tensor) -> Tensor:
        return cosines(features, self.weight) / self.settings.temperature

    def _loss_of(self, features: Tensor, labels: Tensor, weight: Tensor) -> Tensor:
        return F.cross_entropy(cosines(features, weight) / self.settings.temperature, labels)


def shifted_means(means: Tensor, before: Tensor, after: Tensor) -> Tensor:
    """Each mean (classes, D) moves as the features (images, D) near it have moved."""
    nearness = torch.exp(-torch.cdist(means, before).square() / 32) + 1e-5
    return means + nearness @ (after - before) / nearness.sum(1, keepdim=True)
