"""A closed-form classifier from each class's mean feature and one pooled within-class covariance."""

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat
from torch import Tensor

from cl_core.precision import to_float64
from cl_core.settings import Settings


class GaussianSettings(Settings):
    shrinkage: PositiveFloat = 0.3
    """This share of the mean variance is added to the covariance's diagonal."""


class GaussianClassifier:
    """Its sums are gathered at the end of each class's own task, so they hold as long as old features stay still."""

    def __init__(self, settings: GaussianSettings) -> None:
        self.settings = settings
        self.state: dict[str, Tensor] = {}

    @staticmethod
    def sums(features: Tensor, labels: Tensor, classes: int) -> dict[str, Tensor]:
        features = to_float64(features)
        members = F.one_hot(labels, classes).to(features.device).double()
        return {"counts": members.sum(0), "class_sums": members.T @ features, "products": features.T @ features}

    def fitted(self, sums: dict[str, Tensor]) -> dict[str, Tensor]:
        """The state after adding one task's sums."""
        state = {name: value.clone() for name, value in sums.items()}
        for name, total in state.items():
            if name in self.state:
                total[: len(self.state[name])] += self.state[name]
        means = state["class_sums"] / state["counts"][:, None].clamp(min=1)
        covariance = (state["products"] - means.T @ state["class_sums"]) / state["counts"].sum()
        # With one image a class there is no variance, and the floor makes this the nearest mean.
        floor = 1e-9 * state["products"].diagonal().mean() / state["counts"].sum()
        ridge = self.settings.shrinkage * covariance.diagonal().mean().clamp(min=floor)
        weight = torch.linalg.solve(covariance + ridge * torch.eye(len(covariance)).double(), means.T).T
        # The domains so far may lack a class, which then cannot be predicted.
        bias = (-0.5 * (weight * means).sum(1)).masked_fill(state["counts"] == 0, -torch.inf)
        return state | {"weight": weight, "bias": bias}

    def scores(self, features: Tensor) -> Tensor:
        """Log-likelihoods (n, classes seen), up to a constant per image."""
        features = to_float64(features)
        return F.linear(features, self.state["weight"].to(features.device), self.state["bias"].to(features.device))
