"""A method from outside the package: one shared prompt, held back from moving the features."""

from typing import Annotated

import torch
from torch import Tensor, nn

from perennial import FROM_SECOND_TASK, Backbone, Batch, Method, MethodSettings, Output, Report, Task, TaskWork, Weight


class SteadySettings(MethodSettings):
    hold: Annotated[Weight, FROM_SECOND_TASK] = 1.0
    """The weight of the penalty on features that move."""


class SteadyPrompt(Method):
    Settings = SteadySettings

    def __init__(self, settings: SteadySettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.prompt = nn.Parameter(torch.randn(backbone.depth, 1, 4, backbone.width))

    def features(self, batch: Batch, prompt: Tensor) -> Tensor:
        return self.backbone(batch.images, lambda block, _: prompt[block])

    def drift(self, batch: Batch, features: Tensor) -> Tensor:
        """Per image, how far its feature is from the one that it had when the task began."""
        return (features - self.features(batch, self.kept["earlier"].to(features))).square().mean(1)

    def begin_task(self, task: Task, work: TaskWork) -> None:
        self.kept["earlier"] = self.prompt.clone()

    def forward(self, batch: Batch) -> Output:
        features = self.features(batch, self.prompt)
        if not (self.training and len(self.heads.classes) > 1):
            return Output(features)
        return Output(features, losses={"drift": self.settings.hold * self.drift(batch, features)})

    def end_task(self, task: Task, work: TaskWork) -> None:
        sums = work.sum_over_task(lambda batch: {"drift": self.drift(batch, self(batch).features).sum()})
        self.kept["drift"] = sums["drift"] / len(task.rows["train"])

    def report(self) -> Report:
        return Report(metrics={"drift": self.kept["drift"].item()})
