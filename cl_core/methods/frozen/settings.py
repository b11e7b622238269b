"""The settings of the methods on frozen features."""

from typing import Annotated

from pydantic import Field

from cl_core.methods.settings import MethodSettings
from cl_core.settings import (
    Penalty,
    RateScale,
    Temperature,
    Weight,
)


class NearestMeanSettings(MethodSettings):
    temperature: Temperature = 0.05
    """Cosines are divided by this. It shapes a prediction's probability, and never changes its label."""

    def keeps_accuracy_in_bf16(self) -> bool:
        return True


class FeCAMSettings(MethodSettings):
    temperature: Temperature = 0.02
    """Squared distances are divided by this. It shapes a prediction's probability, and never changes its label."""
    shrinkage: Penalty = 1.0
    """γ₁: this multiple of a class's mean variance is added to the diagonal of its covariance."""

    def keeps_accuracy_in_bf16(self) -> bool:
        return True


class HSICBOSettings(MethodSettings):
    temperature: Temperature = 0.0625
    """The cosines with the classes' vectors are divided by this."""
    hidden_layers: Annotated[int, Field(gt=0, le=100)] = 2
    """The layers that learn by HSIC. One more learns by cross-entropy. All have the backbone's width."""
    hidden_lr_scale: RateScale = 0.03
    """Their learning rate, as a multiple of `train.lr`. At 1 they keep little but the first task's classes."""
    beta: Weight = 500.0
    """β: the weight of a layer's dependence on the labels, against its dependence on the backbone's features."""
    kernel_width: Temperature = 5.0
    """σ of the Gaussian kernels, for the root mean square of a difference."""
    alpha: Penalty = 0.01
    """α: the smaller, the more fully a step avoids the old classes' mean inputs."""
