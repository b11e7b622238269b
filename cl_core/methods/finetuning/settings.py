"""The settings of the fine-tuning methods."""

from typing import Annotated

from pydantic import Field

from cl_core.methods.settings import MethodSettings
from cl_core.methods.shared.settings import AlignmentSettings
from cl_core.settings import (
    FROM_SECOND_TASK,
    Count,
    RateScale,
    Temperature,
    Weight,
)


class SlowLearnerSettings(MethodSettings):
    backbone_lr_scale: RateScale = 0.01
    """The backbone's learning rate, as a multiple of `train.lr`."""


class EWCSettings(SlowLearnerSettings):
    strength: Annotated[Weight, FROM_SECOND_TASK] = 1000.0
    """λ, the weight of the penalty."""
    fisher_cap: Annotated[float, Field(gt=0, le=1e12)] = 0.01
    """The most that a task's Fisher information counts for any one weight."""
    fisher_images: Count | None = None
    """Estimate it on so many random images of each task, each at one backward pass. By default, on all."""


class LwFSettings(SlowLearnerSettings):
    distillation: Annotated[Weight, FROM_SECOND_TASK] = 3.0
    """λ, the weight of the cross-entropy with the teacher's probabilities."""
    softening: Annotated[Temperature, FROM_SECOND_TASK] = 2.0
    """In that term, the teacher's and the student's logits are also divided by this."""

    def ignored(self) -> dict[str, str]:
        return {} if self.distillation else {"softening": "method.distillation is 0"}


class SLCASettings(AlignmentSettings, SlowLearnerSettings):
    fresh_norm: bool = True
    """Reset the backbone's final norm to gain 1 and shift 0, as the official code does."""


class CLNSettings(MethodSettings):
    head_lr_scale: RateScale = 0.4
    """The learning rate of the last stage, which trains the head, as a multiple of `train.lr`."""
