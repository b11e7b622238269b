"""EASE (Zhou et al., CVPR 2024): each task trains adapters of its own, and classes have a prototype under each set."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.adapters.settings import EASESettings
from cl_core.methods.contract import Method, Output, TaskWork
from cl_core.methods.shared.mlp_adapters import AdapterSet, ScratchHead, cosines
from cl_core.models.backbone import Backbone
from cl_core.models.heads import clear_rows
from cl_core.precision import to_float64


class EASE(Method):
    """In evaluation, the features under all adapter sets stand side by side. `weight` (classes, sets, D) scores them.

    `kept` holds each task's `labels.<task>` and the `prototypes.<task>` (classes, task + 1, D) that it measured.
    """

    Settings = EASESettings
    settings: EASESettings
    features_grow = True
    weight: Tensor

    def __init__(self, settings: EASESettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.sets: Any = nn.ModuleList()
        self.register_buffer("weight", torch.zeros(0, 0, backbone.width))

    def add_task(self, task: Task) -> None:
        self.sets.requires_grad_(False).append(AdapterSet(self.settings, self.backbone))
        self.head = ScratchHead(self.backbone.width, task.classes, self.settings.head_scale)
        grown = self.weight.new_zeros(task.classes.stop, len(self.sets), self.backbone.width)
        grown[: len(self.weight), :-1] = self.weight
        self.weight = grown

    def forward(self, batch: Batch) -> Output:
        tokens = self.backbone.embed(batch.images)
        *frozen, newest = (partial(self.backbone.features, tokens, adapters=own.by_block()) for own in self.sets)
        if self.training:
            return Output(newest())
        earlier = [batch.remembered(f"set.{index}", features) for index, features in enumerate(frozen)]
        return Output(torch.cat([*earlier, newest()], dim=1))

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Tensor:
        return self.head.cross_entropy(features, labels)

    def end_task(self, task: Task, work: TaskWork) -> None:
        def measure(batch: Batch) -> dict[str, Tensor]:
            members = to_float64(F.one_hot(batch.labels, task.classes.stop))
            return {"sums": members.T @ to_float64(self(batch).features), "counts": members.sum(0)}

        totals = work.sum_over_task(measure)
        labels = self.kept[f"labels.{task.index}"] = totals["counts"].nonzero()[:, 0]
        means = totals["sums"][labels] / totals["counts"][labels, None]
        self.kept[f"prototypes.{task.index}"] = means.unflatten(1, (len(self.sets), -1)).to(self.weight.dtype)
        self.weight.copy_(work.compute_once(self._classifier))

    def remove_classes(self, labels: list[int]) -> None:
        """The other classes' prototypes are completed again, since these were among their donors."""
        for task in range(len(self.sets)):
            stays = ~torch.isin(self.kept[f"labels.{task}"], torch.tensor(labels))
            self.kept |= {name: self.kept[name][stays] for name in (f"labels.{task}", f"prototypes.{task}")}
        self.weight.copy_(self._classifier())
        clear_rows(labels, self.head.classes, self.head.weight)

    def scores(self, features: Tensor) -> Tensor:
        by_set = F.normalize(features.unflatten(1, (len(self.sets), -1)), dim=2).flatten(1)
        weight = self.weight.clone()
        if self.current_stage:  # the head's rows stand in until the task's prototypes are measured
            weight[self.head.classes.start :, -1] = F.normalize(self.head.weight)
        weight = weight.flatten(1)
        return (F.linear(by_set, weight) / self.settings.temperature).masked_fill(~weight.any(1), -torch.inf)

    def _classifier(self) -> Tensor:
        """Weighted unit prototypes. A class that several domains have shown gets the mean of theirs."""
        tasks = range(len(self.sets))
        shares = torch.full((len(tasks), len(tasks), 1), self.settings.others / max(1, tasks[-1]), dtype=torch.float64)
        shares[tasks, tasks] = 1
        measured = [self.kept[f"prototypes.{task}"].double() for task in tasks]
        rows = torch.cat([shares[task] * F.normalize(completed(measured, task), dim=2) for task in tasks])
        members = F.one_hot(torch.cat([self.kept[f"labels.{task}"] for task in tasks]), len(self.weight)).double()
        return torch.einsum("rc,rsd->csd", members / members.sum(0).clamp(min=1), rows).to(self.weight.dtype)


def completed(measured: list[Tensor], task: int) -> Tensor:
    """The task's prototypes (classes, sets, D) under all sets, from those that each task `measured`.

    Under a later set, a class is a mixture of the classes measured there, by their likeness under its own set.
    """
    own, later = measured[task], []
    for index in range(task + 1, len(measured)):
        in_own, in_later = (torch.cat([donors[:, space] for donors in measured[index:]]) for space in (task, index))
        later.append((cosines(own[:, task], in_own).softmax(1) @ in_later)[:, None])
    return torch.cat([own, *later], dim=1)
