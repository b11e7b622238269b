"""SLCA (Zhang et al., ICCV 2023): slow fine-tuning of the whole backbone, and then classifier alignment."""

from collections.abc import Iterable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.scenario import Task
from cl_core.methods.contract import TaskWork
from cl_core.methods.finetuning.finetune import SlowLearner
from cl_core.methods.finetuning.settings import SLCASettings
from cl_core.methods.shared.alignment import aligned, gaussians_to_keep, gaussians_without, kept_gaussians
from cl_core.methods.shared.prototypes import labelled_features
from cl_core.models.backbone import Backbone
from cl_core.models.heads import clear_rows


class SLCA(SlowLearner):
    """The aligned `weight` (classes, D) and `bias` predict. Training goes on from the unaligned `heads`."""

    Settings = SLCASettings
    settings: SLCASettings
    weight: Tensor
    bias: Tensor

    def __init__(self, settings: SLCASettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        for norm in (backbone.vit.norm, backbone.vit.fc_norm):
            if settings.fresh_norm and not isinstance(norm, nn.Identity):
                norm.reset_parameters()

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        self.register_buffer("weight", torch.zeros(task.classes.stop, self.backbone.width))
        self.register_buffer("bias", torch.zeros(task.classes.stop))

    def end_task(self, task: Task, work: TaskWork) -> None:
        head = list(self.heads.by_class())
        if self.settings.align:
            features, labels = labelled_features(self, work)
            self.kept |= work.compute_once(lambda: gaussians_to_keep(task, features, labels, ridge=1e-4))
            if task.index:
                gaussians = kept_gaussians(self.kept, task.index + 1)
                head = work.compute_once(partial(aligned, head, self._alignment_loss, gaussians, self.settings))
        self.weight.copy_(head[0])
        self.bias.copy_(head[1])

    def remove_classes(self, labels: list[int]) -> None:
        self.kept |= gaussians_without(self.kept, labels)
        clear_rows(labels, range(len(self.weight)), self.weight, self.bias)

    def scores(self, features: Tensor) -> Tensor:
        if self.current_stage:  # nothing is aligned until the task ends
            return super().scores(features)
        return F.linear(features, self.weight, self.bias) / self.settings.temperature

    def _alignment_loss(self, features: Tensor, labels: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        logits = F.linear(features, weight, bias)
        return F.cross_entropy(normalized_logits(logits, dict.fromkeys(self.heads.classes)), labels)


def normalized_logits(logits: Tensor, tasks: Iterable[range]) -> Tensor:
    """z / (0.1·n), where n is the mean length of the tasks' slices of z."""
    lengths = torch.stack([logits[:, task.start : task.stop].norm(dim=1, keepdim=True) for task in tasks])
    return logits / (0.1 * lengths.mean(0).clamp(min=1e-7))
