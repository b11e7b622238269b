"""The settings of the shared parts."""

from typing import Annotated, Literal

from pydantic import Field

from cl_core.methods.settings import MethodSettings
from cl_core.settings import (
    FROM_SECOND_TASK,
    Epochs,
    LearningRate,
    Temperature,
    Units,
    Weight,
)


class AlignmentSettings(MethodSettings):
    align: bool = True
    """After each later task, train all head rows on drawn features. It keeps a D × D matrix for every class."""
    align_epochs: Annotated[Epochs, FROM_SECOND_TASK] = 5
    """The epochs of that alignment, each on new draws."""
    align_samples: Annotated[int, Field(gt=0, le=10**6), FROM_SECOND_TASK] = 256
    """The features drawn for each class in an epoch, and the size of a batch."""
    align_lr: Annotated[LearningRate, FROM_SECOND_TASK] = 0.01
    """Its learning rate, for SGD under a cosine schedule."""

    def ignored(self) -> dict[str, str]:
        unused = [] if self.align else ["align_epochs", "align_samples", "align_lr"]
        return super().ignored() | dict.fromkeys(unused, "method.align is off")


class KeyMatchingSettings(MethodSettings):
    pull: Weight = 1.0
    """λ, the weight of the loss that pulls the chosen keys towards their images."""
    start: Literal["small", "wide"] = "small"
    """Prompts and keys start uniform in [0, 0.01), as the authors' do, or `wide` in (−1, 1), as PILOT's do."""


class AdapterSettings(MethodSettings):
    hidden: Units = 64
    """The units in each adapter's bottleneck."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The dropout on those units."""


class ScratchHeadSettings(AdapterSettings):
    temperature: Temperature = 0.1
    """Scores are divided by this. It shapes a prediction's probability, and changes neither its label nor training."""
    head_scale: Annotated[float, Field(gt=0, le=1e6)] = 1.0
    """The start of σ, the learned factor on the cosines of the head that trains the adapters."""
