"""The settings of the adapter methods."""

from typing import Annotated

from pydantic import Field

from cl_core.methods.settings import MethodSettings
from cl_core.methods.shared.settings import AdapterSettings, AlignmentSettings, ScratchHeadSettings
from cl_core.settings import (
    FROM_SECOND_TASK,
    Blocks,
    Temperature,
    Units,
    Weight,
)


class InfLoRASettings(MethodSettings):
    rank: Units = 10
    """The rank of each task's update."""
    energy: Annotated[float, Field(ge=0, lt=1)] = 0.95
    """ε₀: the share of the first task's input energy that is closed to later tasks. It rises towards 1 with them."""
    planned_tasks: Units | None = None
    """The tasks over which it rises. By default, the run's own."""


class FirstTaskSettings(ScratchHeadSettings):
    adapters: bool = True
    """Train adapters in the first task. Without them, nothing trains."""

    def keeps_accuracy_in_bf16(self) -> bool:
        return not self.adapters

    def ignored(self) -> dict[str, str]:
        unused = [] if self.adapters else ["hidden", "dropout", "head_scale"]
        return super().ignored() | dict.fromkeys(unused, "method.adapters is off")


class RanPACSettings(FirstTaskSettings):
    width: Annotated[int, Field(ge=0, le=16_000)] = 10_000
    """The random layer's units. Each checkpoint holds 8 × width² bytes for them: 800 MB at 10,000. With 0, the ridge
    regression reads the features themselves."""


class LayUPSettings(FirstTaskSettings):
    head_scale: Annotated[float, Field(gt=0, le=1e6)] = 30.0
    """σ, the fixed factor on the cosines of the head that trains the adapters."""
    blocks: Blocks = 6
    """k: the regression reads the class tokens of the last so many blocks."""


class SSIATSettings(AlignmentSettings, AdapterSettings):
    temperature: Temperature = 0.05
    """Cosines are divided by this."""
    later_share: Annotated[float, Field(gt=0, le=1), FROM_SECOND_TASK] = 0.5
    """The share of `train.epochs` that each task after the first gets, rounded up."""


class EASESettings(ScratchHeadSettings):
    others: Annotated[Weight, FROM_SECOND_TASK] = 0.1
    """α: the weight of a class's mean cosine under the other tasks' adapters. Its own task's has weight 1."""


class SDLoRASettings(MethodSettings):
    rank: Units = 10
    """The rank of each task's update."""


class LAESettings(MethodSettings):
    blocks: Blocks = 5
    """The first so many blocks get an adapter."""
    hidden: Units = 5
    """The units in each adapter's bottleneck."""
    frozen_share: Annotated[float, Field(ge=0, lt=1), FROM_SECOND_TASK] = 0.6
    """The share of each later task's epochs, rounded down, in which only its head trains."""
    keep_moments: Annotated[bool, FROM_SECOND_TASK] = False
    """The head keeps Adam's moments when the adapters join in, as in the official code. Otherwise Adam restarts."""
    decay: Annotated[float, Field(ge=0, le=1), FROM_SECOND_TASK] = 0.9999
    """The share of the slow adapters that each step keeps. The rest comes from the live ones."""
