"""FeCAM (Goswami et al., NeurIPS 2023): the Mahalanobis distance to each class, under its own correlations."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.classifiers.class_sums import solving_with
from cl_core.data.scenario import Task
from cl_core.methods.contract import Method, Stage, TaskWork
from cl_core.methods.frozen.settings import FeCAMSettings
from cl_core.methods.shared.prototypes import labelled_features
from cl_core.models.backbone import Backbone

_CLASSES_AT_ONCE = 16


class FeCAM(Method):
    """Each class has the count and mean of its unit features, a `whitening` (D, D) and, in `kept`, their scatter."""

    Settings = FeCAMSettings
    settings: FeCAMSettings
    takes_any_labels = True
    counts: Tensor
    means: Tensor
    whitening: Tensor

    def __init__(self, settings: FeCAMSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.register_buffer("counts", torch.zeros(0))
        self.register_buffer("means", torch.zeros(0, backbone.width))
        self.register_buffer("whitening", torch.zeros(0, backbone.width, backbone.width))

    def add_task(self, task: Task) -> None:
        for name, rows in list(self.named_buffers(recurse=False)):
            setattr(self, name, torch.cat([rows, rows.new_zeros(task.classes.stop - len(rows), *rows.shape[1:])]))

    def stages(self, task: Task) -> Sequence[Stage]:
        return []

    def end_task(self, task: Task, work: TaskWork) -> None:
        features, labels = labelled_features(self, work)
        for label in labels.unique().tolist():
            fitted = work.compute_once(partial(self._with_images, label, features[labels == label]))
            mean, self.kept[f"scatter.{label}"], whitening = (value.to(self.means.dtype) for value in fitted)
            self.means[label], self.whitening[label] = mean.to(self.means), whitening.to(self.means)
            self.counts[label] += int((labels == label).sum())

    def remove_classes(self, labels: list[int]) -> None:
        for label in (label for label in labels if label < len(self.counts)):
            self.counts[label], self.means[label], self.whitening[label] = 0, 0, 0
            self.kept.pop(f"scatter.{label}", None)

    def scores(self, features: Tensor) -> Tensor:
        unit = F.normalize(features)
        groups = zip(self.means.split(_CLASSES_AT_ONCE), self.whitening.split(_CLASSES_AT_ONCE), strict=True)
        distances = torch.cat([((unit - means[:, None]) @ whitening).square().sum(2) for means, whitening in groups]).T
        return (-distances / self.settings.temperature).masked_fill(self.counts == 0, -torch.inf)

    def _with_images(self, label: int, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The class's mean, scatter and whitening once these features have joined it."""
        unit, count = F.normalize(features.double()), self.counts[label].item()
        earlier, share = self.means[label].cpu().double(), len(unit) / (count + len(unit))
        centred, moved = unit - unit.mean(0), unit.mean(0) - earlier
        scatter = self.kept.get(f"scatter.{label}", 0) + centred.T @ centred + count * share * moved.outer(moved)
        with solving_with("method.shrinkage", self.settings.shrinkage):
            return earlier + share * moved, scatter, whitening_of(scatter, self.settings.shrinkage)


def whitening_of(scatter: Tensor, shrinkage: float) -> Tensor:
    """W, with W·Wᵀ the inverse of the shrunk correlations. A class of one image gets the identity."""
    identity = torch.eye(len(scatter), dtype=scatter.dtype)
    shrunk = scatter + shrinkage * scatter.diagonal().mean().clamp(min=1e-12) * identity
    deviations = shrunk.diagonal().sqrt()
    factor = torch.linalg.cholesky(shrunk / deviations.outer(deviations))
    return torch.linalg.solve_triangular(factor, identity, upper=False).T
