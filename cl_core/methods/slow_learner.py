"""What SLCA, EWC and LwF share: the whole backbone trains, more slowly than the heads."""

from collections.abc import Sequence

from torch import nn

from cl_core.data.scenario import Task
from cl_core.methods.contract import MethodSettings, Stage
from cl_core.methods.finetune import Finetune
from cl_core.settings import RateScale


class SlowLearnerSettings(MethodSettings):
    backbone_lr_scale: RateScale = 0.01
    """The backbone's learning rate, as a multiple of `train.lr`."""


class SlowLearner(Finetune):
    Settings = SlowLearnerSettings

    def add_task(self, task: Task) -> None:
        self.heads.add_initialized(task.classes, lambda weight: nn.init.trunc_normal_(weight, std=0.02))

    def stages(self, task: Task) -> Sequence[Stage]:
        return [Stage(lr_scale={"backbone": self.settings.backbone_lr_scale})]
