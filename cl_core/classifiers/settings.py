"""The settings of the closed-form classifiers, of what they read, and of their calibration."""

from typing import Annotated

from pydantic import Field

from cl_core.settings import (
    FROM_SECOND_TASK,
    Penalty,
    Settings,
)


class ReadoutSettings(Settings):
    blocks: Annotated[int, Field(ge=0, le=1000)] = 0
    """Also read the class token and the mean patch of up to so many evenly spaced blocks, the last one among them."""
    regions: bool = True
    """Also read how the image's centre differs from the rest in these blocks, and its halves from each other."""
    copies: Annotated[int, Field(ge=0, le=100)] = 0
    """So many jittered copies of each training image join the statistics. Each costs a forward pass."""

    def ignored(self) -> dict[str, str]:
        return {} if self.blocks else {"regions": "readout.blocks is 0"}


class GaussianSettings(Settings):
    shrinkage: Penalty = 0.3
    """This share of the mean variance is added to the covariance's diagonal, within each part of the readout."""
    cosine: bool = False
    """Score by the angle to each class mean after whitening, not the distance. It suits features that have drifted."""
    centring: Annotated[float, Field(ge=0, le=1)] = 0.5
    """Angles are measured from this share of the mean of the class means, or from at most half with under 8 classes."""
    follow_drift: Annotated[bool, FROM_SECOND_TASK] = False
    """Move old classes' statistics as each task moved its own images' features. It costs a forward pass over them."""
    drift_shrinkage: Annotated[Penalty, FROM_SECOND_TASK] = 0.3
    """The ridge of that estimate, as a share of the features' mean variance. A large one leaves only a shift."""

    def ignored(self) -> dict[str, str]:
        reasons = {} if self.cosine else {"centring": "gaussian.cosine is off"}
        return reasons | ({} if self.follow_drift else {"drift_shrinkage": "gaussian.follow_drift is off"})


class RidgeSettings(Settings):
    width: Annotated[int, Field(ge=1, le=16_000)] = 4096
    """The random layer's units. Each checkpoint holds 8 × width² bytes for them: 134 MB at 4096. RanPAC has 10,000."""
    penalty: Penalty = 500.0
    """The ridge, in units of one image's mean squared activation. So it fades as images are added."""


class CalibrationSettings(Settings):
    samples: Annotated[int, Field(ge=0, le=100_000)] = 1000
    """At most so many images of each task are scored for calibration. 0 leaves the model uncalibrated."""
    held_out: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    """The share of each class's training images, at most 10 and leaving 4, that takes no part in the steps, so that a
    method which trains has images to calibrate on. Small early tasks give more. The classifier learns them all."""
