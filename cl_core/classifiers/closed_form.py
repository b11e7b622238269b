"""Closed-form classifiers, which replace a method's own heads, by name."""

from collections.abc import Callable
from typing import Any, Protocol

from torch import Tensor

from cl_core.classifiers.gaussian import GaussianClassifier
from cl_core.classifiers.readout import Part
from cl_core.classifiers.ridge import RidgeClassifier


class Classifier(Protocol):
    """Is fitted after each task from sums over its features, of any width. It keeps no image."""

    state: dict[str, Tensor]
    """Everything that it has learned. It is saved as it is."""

    @property
    def WEIGHTS(self) -> tuple[str, ...]:
        """The part of `state` that prediction needs."""

    @property
    def follows_drift(self) -> bool:
        """Whether its sums are to be moved along with the features."""

    def sums(self, features: Tensor, labels: Tensor, classes: int, draws: Tensor | None = None) -> dict[str, Tensor]:
        """One batch's part of the task's sums, from features (n, [views,] width) and a normal draw for each."""

    def fitted(self, sums: dict[str, Tensor], sign: int = 1) -> dict[str, Tensor]:
        """The state after adding these sums, or subtracting them."""

    def compacted(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """The `WEIGHTS` in a small form that still predicts, for the copy that is stored after every task."""

    def scores(self, features: Tensor) -> Tensor:
        """Logits (n, all classes seen)."""


CLASSIFIERS: dict[str, Callable[[Any, int, tuple[Part, ...]], Classifier]] = {
    "gaussian": lambda settings, _, parts: GaussianClassifier(settings, parts),
    "ridge": lambda settings, seed, _: RidgeClassifier(settings, None, seed),
}
"""Each is built from the experiment's group of settings with the same name, the seed, and the readout's `parts`."""
