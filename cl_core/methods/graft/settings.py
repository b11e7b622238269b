"""Graft's settings."""

from typing import Annotated

from pydantic import Field

from cl_core.methods.settings import MethodSettings
from cl_core.settings import FROM_SECOND_TASK, LOCAL_PATH, Temperature, Weight


class GraftSettings(MethodSettings):
    temperature: Temperature = 1 / 16
    """The cosines with the centred class means are divided by this."""
    rank: Annotated[int, Field(ge=1, le=256)] = 16
    """The rank of each layer's update."""
    protection: Annotated[Weight, FROM_SECOND_TASK] = 20.0
    """γ: how strongly updates are damped along old tasks' inputs. 0 protects nothing."""
    distillation: Annotated[Weight, FROM_SECOND_TASK] = 1.0
    """The weight of the loss on features that turn away from those before the task."""
    ramp: Annotated[float, Field(ge=0, le=1), FROM_SECOND_TASK] = 0.2
    """Protection and distillation reach their full strength after this share of the planned tasks."""
    teacher_size: Annotated[int, Field(ge=0, le=2048)] = 112
    """Smaller images, if they have under 64 patches, are enlarged to this side for the pretrained backbone, whose
    features the update then learns to give. 0 has no such teacher."""
    teaching: Weight = 5.0
    """The weight of the loss on features that turn away from the teacher's."""
    train_later_tasks: Annotated[bool, FROM_SECOND_TASK] = True
    """Off adapts the backbone to the first task alone, and later tasks only add their class means."""
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """Training images move at random by up to this share of their side, so that they are cut into other patches."""
    first_steps: Annotated[int, Field(ge=0, le=10**6)] = 48
    """A first task with fewer steps than this gets up to four times the epochs."""
    min_images: Annotated[int, Field(ge=0, le=10**6)] = 0
    """A first task with fewer images a class than this, on average, trains nothing unless it has a teacher."""
    held_out: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """The share of each class's training images, 1 to 10 of them, that judges the update instead of training it.
    0 merges every update, and so does a teacher."""
    min_gain: Annotated[float, Field(ge=-100, le=100)] = 0.1
    """An update is dropped unless those images' true classes gain so many points of probability, as a mean less its
    standard error."""
    adapted_from: Annotated[str, LOCAL_PATH] = ""
    """The folder of a graft model. The first task takes its adapted backbone, and trains nothing. `train --from` sets
    it."""

    def keeps_accuracy_in_bf16(self) -> bool:
        return True

    def ignored(self) -> dict[str, str]:
        later = [] if self.train_later_tasks else ["protection", "distillation", "ramp"]
        reasons = dict.fromkeys(later, "method.train_later_tasks is off")
        reasons |= {} if self.teacher_size else {"teaching": "method.teacher_size is 0"}
        return reasons | ({} if self.held_out else {"min_gain": "method.held_out is 0"})
