"""A closed-form classifier from each class's mean feature and one pooled within-class covariance."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.classifiers.class_sums import added, class_means, class_sums, solving_with
from cl_core.classifiers.mean_noise import contrast_sums, excess_noise
from cl_core.classifiers.products import WIDEST_SQUARE, square
from cl_core.classifiers.readout import Part
from cl_core.classifiers.settings import GaussianSettings
from cl_core.precision import to_float64
from cl_core.transfers import DeviceCopies

_ENOUGH_CLASSES = 8


class GaussianClassifier:
    """Linear discriminant analysis from running sums, which hold as long as old classes' features stay still."""

    WEIGHTS = ("weight", "bias")

    def __init__(self, settings: GaussianSettings, added_parts: tuple[Part, ...] = ()) -> None:
        """`added_parts` are what a readout puts after the method's own features."""
        self.settings, self._added_parts = settings, added_parts
        self.follows_drift = settings.follow_drift
        self.state: dict[str, Tensor] = {}
        self._copies = DeviceCopies()

    @staticmethod
    def sums(features: Tensor, labels: Tensor, classes: int, draws: Tensor | None = None) -> dict[str, Tensor]:
        features = to_float64(features)
        contrasts = {} if draws is None else contrast_sums(features, labels, classes, to_float64(draws))
        return class_sums(features, labels, classes) | contrasts

    def fitted(self, sums: dict[str, Tensor], sign: int = 1) -> dict[str, Tensor]:
        state = added(self.state, sums, sign)
        means, present, factor = class_means(state), state["counts"] > 0, self._covariance_factor(state)
        classes, centring = int(present.sum()), self.settings.centring if self.settings.cosine else 0
        # Among few classes, one that lies between the others would have no direction of its own from their mean.
        centring = centring if classes >= _ENOUGH_CLASSES else min(centring, 0.5)
        centre = centring * means[present].mean(0)
        weight = torch.cholesky_solve((means - centre).T.to(factor), factor).T.double() * present[:, None]
        # The centre holds a share of each mean's noise.
        noise, shared = excess_noise(state, factor), centring / classes
        lengths = (weight * (means - centre)).sum(1)
        squared_lengths = torch.maximum(lengths - (1 - 2 * shared) * noise, lengths / 10)
        bias = -0.5 * squared_lengths
        if self.settings.cosine:  # all means get the same length
            scales = (squared_lengths[present].mean() / squared_lengths.clamp(min=1e-30)).sqrt()
            weight, bias = weight * scales[:, None], (shared * noise - weight @ centre) * scales
        # The domains so far may lack a class, which then cannot be predicted.
        return state | {"weight": weight.contiguous(), "bias": bias.masked_fill(~present, -torch.inf)}

    def compacted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return weights

    def scores(self, features: Tensor) -> Tensor:
        """Log-likelihoods (n, classes seen), up to a constant per image, or cosines, up to a factor per image."""
        features = to_float64(features)
        return F.linear(features, *(self._copies.of(self.state, name, features) for name in ("weight", "bias")))

    def _covariance_factor(self, state: dict[str, Tensor]) -> Tensor:
        """The Cholesky factor of the shrunk covariance."""
        means, images = class_means(state), state["counts"].sum()
        covariance = square(state["products"], means.shape[1]).div_(images)
        # With one image a class there is no variance, and the floor makes this the nearest mean.
        floor = 1e-9 * covariance.diagonal().mean()
        covariance.addmm_(means.T, state["class_sums"] / images, alpha=-1)
        parts = [Part(len(covariance) - sum(part.width for part in self._added_parts)), *self._added_parts]
        for part, variances in zip(parts, covariance.diagonal().split([part.width for part in parts]), strict=True):
            variances += self.settings.shrinkage * part.shrinkage * variances.mean().clamp(min=floor)
        # Once it is centred and well shrunk, single precision is enough for a wide one, in half the time.
        halved = len(covariance) > WIDEST_SQUARE and self.settings.shrinkage >= 0.05
        with solving_with("gaussian.shrinkage", self.settings.shrinkage):
            return torch.linalg.cholesky(covariance.float() if halved else covariance)
