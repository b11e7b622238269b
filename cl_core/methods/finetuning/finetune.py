"""Sequential fine-tuning: the whole backbone trains, and nothing guards old tasks."""

from collections.abc import Sequence

from torch import nn

from cl_core.data.scenario import Task
from cl_core.methods.contract import Method, MethodSettings, Stage
from cl_core.methods.finetuning.settings import SlowLearnerSettings
from cl_core.models.backbone import Backbone


class Finetune(Method):
    def __init__(self, settings: MethodSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        backbone.requires_grad_(True)


class SlowLearner(Finetune):
    """What SLCA, EWC, LwF and replay share: the backbone trains more slowly than the heads."""

    Settings = SlowLearnerSettings

    def add_task(self, task: Task) -> None:
        self.add_head(task.classes)

    def add_head(self, classes: range) -> None:
        self.heads.add_initialized(classes, lambda weight: nn.init.trunc_normal_(weight, std=0.02))

    def stages(self, task: Task) -> Sequence[Stage]:
        return [Stage(lr_scale={"backbone": self.settings.backbone_lr_scale})]
