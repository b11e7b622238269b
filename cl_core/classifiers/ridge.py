"""RanPAC's head (McDonnell et al., NeurIPS 2023): ridge regression on a wide, fixed, random layer."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.classifiers.class_sums import added, class_means, class_sums, solving_with
from cl_core.classifiers.products import square
from cl_core.classifiers.settings import RidgeSettings
from cl_core.precision import to_float64
from cl_core.seeding import random_for
from cl_core.transfers import DeviceCopies

_TEMPERATURE = 0.1
"""Its outputs lie near 0 and 1, so as logits they would give every class about the same probability."""


class RidgeClassifier:
    """Ridge regression from running sums, which hold as long as old classes' features stay still."""

    WEIGHTS = ("layer", "weight", "bias")
    follows_drift = False

    def __init__(self, settings: RidgeSettings, feature_width: int | None, seed: int) -> None:
        """Without a `feature_width`, the random layer is drawn for the first features that it sees."""
        self.settings, self.seed = settings, seed
        self.state = {"layer": self._random_layer(feature_width)} if feature_width else {}
        self._copies = DeviceCopies()

    def sums(self, features: Tensor, labels: Tensor, classes: int, draws: Tensor | None = None) -> dict[str, Tensor]:
        return class_sums(self._hidden(features), labels, classes)

    def fitted(self, sums: dict[str, Tensor], sign: int = 1) -> dict[str, Tensor]:
        state = added(self.state, sums, sign)
        counts, means = state["counts"], class_means(state)
        gram = square(state["products"], means.shape[1])
        gram.diagonal().add_(self.settings.penalty * gram.diagonal().mean() / counts.sum())
        # Least squares would give a class with far more images than usual all close calls, so its mean counts as usual.
        usual = counts[counts > 0].median()
        surplus = means * ((counts - usual) * (counts > 2 * usual))[:, None]
        gram.addmm_(means.T, surplus, alpha=-1)
        with solving_with("ridge.penalty", self.settings.penalty):
            weight = torch.cholesky_solve((state["class_sums"] - surplus).T, torch.linalg.cholesky(gram)).T.contiguous()
        bias = torch.zeros_like(state["counts"]).masked_fill(state["counts"] == 0, -torch.inf)
        return state | {"layer": self.state["layer"], "weight": weight, "bias": bias}

    def compacted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The random layer is left out, since the seed gives it back."""
        return {name: value.float() for name, value in weights.items() if name != "layer"}

    def scores(self, features: Tensor) -> Tensor:
        hidden = self._hidden(features)
        weight, bias = (self._copies.of(self.state, name, hidden) for name in ("weight", "bias"))
        return F.linear(hidden, weight, bias) / _TEMPERATURE

    def _hidden(self, features: Tensor) -> Tensor:
        if "layer" not in self.state:
            self.state["layer"] = self._random_layer(features.shape[-1])
        features = to_float64(features)
        return F.relu(features @ self._copies.of(self.state, "layer", features))

    def _random_layer(self, inputs: int) -> Tensor:
        shape = (inputs, self.settings.width)
        return torch.from_numpy(random_for(self.seed, "ridge").standard_normal(shape, dtype="float32"))
