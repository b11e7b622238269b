"""A closed-form classifier from each class's mean feature and one pooled within-class covariance."""

from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.classifiers.class_sums import added, centre_of, class_sums, solving_with
from cl_core.classifiers.drift import moved
from cl_core.precision import to_float64
from cl_core.settings import FROM_SECOND_TASK, Penalty, Settings
from cl_core.transfers import DeviceCopies


class GaussianSettings(Settings):
    shrinkage: Penalty = 0.3
    """This share of the mean variance is added to the covariance's diagonal."""
    cosine: bool = False
    """Score by the angle to each class mean after whitening, not the distance. It suits features that have drifted."""
    follow_drift: Annotated[bool, FROM_SECOND_TASK] = False
    """Move old classes' statistics as each task moved its own images' features. It costs a forward pass over them."""
    drift_shrinkage: Annotated[Penalty, FROM_SECOND_TASK] = 0.3
    """The ridge of that estimate, as a share of the features' mean variance. A large one leaves only a shift."""

    def ignored(self) -> dict[str, str]:
        return {} if self.follow_drift else {"drift_shrinkage": "gaussian.follow_drift is off"}


class GaussianClassifier:
    """Linear discriminant analysis from running sums, which hold as long as old classes' features stay still."""

    WEIGHTS = ("weight", "bias")

    def __init__(self, settings: GaussianSettings) -> None:
        self.settings = settings
        self.follows_drift = settings.follow_drift
        self.state: dict[str, Tensor] = {}
        self._copies = DeviceCopies()

    @staticmethod
    def sums(features: Tensor, labels: Tensor, classes: int) -> dict[str, Tensor]:
        return class_sums(to_float64(features), labels, classes)

    def fitted(self, sums: dict[str, Tensor]) -> dict[str, Tensor]:
        """The state after adding one task's sums, which may include its `drift_sums`."""
        with solving_with("gaussian.drift_shrinkage", self.settings.drift_shrinkage):
            earlier = moved(self.state, sums, self.settings.drift_shrinkage) if "drift.inputs" in sums else self.state
        state = added(earlier, sums)
        means = state["class_sums"] / state["counts"][:, None].clamp(min=1)
        covariance = (state["products"] - means.T @ state["class_sums"]) / state["counts"].sum()
        # With one image a class there is no variance, and the floor makes this the nearest mean.
        floor = 1e-9 * state["products"].diagonal().mean() / state["counts"].sum()
        ridge = self.settings.shrinkage * covariance.diagonal().mean().clamp(min=floor)
        present = state["counts"] > 0  # the domains so far may lack a class, which then cannot be predicted
        centre = centre_of(means[present]) if self.settings.cosine else torch.zeros_like(means[0])
        with solving_with("gaussian.shrinkage", self.settings.shrinkage):
            weight = torch.linalg.solve(covariance + ridge * torch.eye(len(covariance)).double(), (means - centre).T).T
        squared_lengths = (weight * (means - centre)).sum(1)
        bias = -0.5 * squared_lengths
        if self.settings.cosine:  # all means get the same length
            weight = weight * (squared_lengths[present].mean() / squared_lengths.clamp(min=1e-30)).sqrt()[:, None]
            bias = -weight @ centre
        return state | {"weight": weight, "bias": bias.masked_fill(~present, -torch.inf)}

    def compacted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return weights

    def scores(self, features: Tensor) -> Tensor:
        """Log-likelihoods (n, classes seen), up to a constant per image, or cosines, up to a factor per image."""
        features = to_float64(features)
        return F.linear(features, *(self._copies.of(self.state, name, features) for name in ("weight", "bias")))
