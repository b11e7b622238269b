"""A method from outside the package: one LoRA for all tasks, distilled from the model before each task."""

from collections.abc import Sequence
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import nn

from perennial import (
    FROM_SECOND_TASK,
    Backbone,
    Batch,
    BlockAdapters,
    LowRank,
    Method,
    MethodSettings,
    Output,
    Stage,
    Task,
    Weight,
)


class LoRASettings(MethodSettings):
    rank: Annotated[int, Field(ge=1, le=256)] = 8
    """The rank of each update."""
    distillation: Annotated[Weight, FROM_SECOND_TASK] = 1.0
    """The weight of the penalty on features that turn away from the teacher's."""


class LoRA(Method):
    Settings = LoRASettings
    keeps_previous = True

    def __init__(self, settings: LoRASettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.updates = nn.ModuleList(
            LowRank(backbone.width, 3 * backbone.width, settings.rank) for _ in range(backbone.depth)
        )

    def stages(self, task: Task) -> Sequence[Stage]:
        return [Stage("head", epochs=1, lr_scale={"updates": 0}), Stage("all", lr_scale={"updates": 0.1})]

    def forward(self, batch: Batch) -> Output:
        features = self.backbone(batch.images, adapters=[BlockAdapters(qkv=update) for update in self.updates])
        if not (self.training and self.previous):
            return Output(features)
        with torch.no_grad():
            before = self.previous(batch).features
        turned = 1 - F.cosine_similarity(features, before)
        return Output(features, losses={"distillation": self.settings.distillation * turned})
