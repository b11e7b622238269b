"""LwF (Li and Hoiem, ECCV 2016): on the new images, the old heads must answer as they did before the task."""

import torch
import torch.nn.functional as F

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.contract import Output
from cl_core.methods.finetuning.finetune import SlowLearner
from cl_core.methods.finetuning.settings import LwFSettings


class LwF(SlowLearner):
    Settings = LwFSettings
    settings: LwFSettings
    keeps_previous = True

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        if self.settings.distillation:
            self.heads.requires_grad_(True)

    def forward(self, batch: Batch) -> Output:
        features = self.backbone(batch.images)
        if not (self.training and self.previous and self.settings.distillation):
            return Output(features)
        temperature = self.settings.temperature * self.settings.softening
        with torch.no_grad():
            teacher = self.previous.heads(self.previous(batch).features) / temperature
        student = self.heads.earlier(features) / temperature
        distance = F.cross_entropy(student, teacher.softmax(1), reduction="none")
        return Output(features, losses={"distillation": self.settings.distillation * distance})
