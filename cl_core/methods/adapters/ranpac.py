"""RanPAC (McDonnell et al., NeurIPS 2023): adapters for the first task, then ridge regression on a random layer."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.classifiers.class_sums import added, class_sums, without_classes
from cl_core.classifiers.products import square
from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.adapters.settings import RanPACSettings
from cl_core.methods.contract import Method, Output, Report, Stage, TaskWork
from cl_core.methods.shared.mlp_adapters import AdapterSet, ScratchHead
from cl_core.methods.shared.prototypes import labelled_features
from cl_core.models.backbone import Backbone
from cl_core.models.heads import clear_rows
from cl_core.precision import to_float64

PENALTIES = [10.0**power for power in range(-8, 9)]
_ROUNDING = 1e-10
"""A penalty below this share of G's trace would be lost in G's rounding errors."""
_MOST_AT_ONCE = 20_000
"""The images whose hidden units are held at once, and so the most that choose the penalty."""


class RanPAC(Method):
    """Scores are relu(f·W)·V, with W the `projection` (D, width) and Vᵀ the `weight` (classes, width).

    Without a random layer, they are f·V. `kept` holds G as `products`, Cᵀ as `class_sums`, and the last `penalty`.
    """

    Settings = RanPACSettings
    settings: RanPACSettings
    projection: Tensor
    weight: Tensor

    def __init__(self, settings: RanPACSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.adapters = AdapterSet(settings, backbone) if settings.adapters else None
        self.register_buffer("projection", torch.randn(backbone.width, settings.width))
        self.register_buffer("weight", torch.zeros(0, settings.width or backbone.width))

    def add_task(self, task: Task) -> None:
        if task.index:
            self.requires_grad_(False)
        elif self.adapters:
            self.head = ScratchHead(self.backbone.width, task.classes, self.settings.head_scale)
        self.weight = F.pad(self.weight, (0, 0, 0, task.classes.stop - len(self.weight)))

    def stages(self, task: Task) -> Sequence[Stage]:
        return [Stage()] if self.adapters and not task.index else []

    def forward(self, batch: Batch) -> Output:
        return Output(self.backbone(batch.images, adapters=self.adapters.by_block() if self.adapters else None))

    def has_fixed_features(self) -> bool:
        return self.current_stage is None  # only the first task has a stage

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Tensor:
        return self.head.cross_entropy(features, labels)

    def end_task(self, task: Task, work: TaskWork) -> None:
        features, labels = labelled_features(self, work)
        weight, self.kept = work.compute_once(lambda: self._fitted(features, labels))
        self.weight.copy_(weight.to(self.weight.dtype))

    def remove_classes(self, labels: list[int]) -> None:
        own = [label for label in labels if label < len(self.weight)]
        self.kept |= without_classes(self.kept, own)
        self.weight[own] = 0
        if self.adapters:
            clear_rows(labels, self.head.classes, self.head.weight)

    def scores(self, features: Tensor) -> Tensor:
        if self.current_stage:  # nothing is fitted until the first task ends
            return self.head(features)
        scores = F.linear(hidden_units(features, self.projection), self.weight) / self.settings.temperature
        return scores.masked_fill(~self.weight.any(1), -torch.inf)

    def report(self) -> Report:
        return Report({"ridge_penalty": self.kept["penalty"].item()})

    def _fitted(self, features: Tensor, labels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Vᵀ and the new `kept`, on the CPU."""
        projection, classes = to_float64(self.projection), len(self.weight)
        features, labels = features.to(projection), labels.to(projection.device)
        sums = {name: value.to(projection.device) for name, value in self.kept.items()}
        for part, its_labels in zip(features.split(_MOST_AT_ONCE), labels.split(_MOST_AT_ONCE), strict=True):
            sums = added(sums, class_sums(hidden_units(part, projection), its_labels, classes))

        sample = torch.randperm(len(labels))[:_MOST_AT_ONCE].to(labels.device)
        targets = F.one_hot(labels[sample], classes).double()
        errors = held_out_errors(hidden_units(features[sample], projection), targets)
        gram = square(sums["products"], self.weight.shape[1])
        penalty = max(PENALTIES[int(errors.argmin())], _ROUNDING * gram.trace().item())
        gram.diagonal().add_(penalty)
        weight = torch.cholesky_solve(sums["class_sums"].T, torch.linalg.cholesky(gram)).T
        kept = {name: value.cpu() for name, value in sums.items()}
        return weight.cpu(), kept | {"penalty": torch.tensor(penalty, dtype=torch.float64)}


def hidden_units(features: Tensor, projection: Tensor) -> Tensor:
    return F.relu(features @ projection) if projection.shape[1] else features


def held_out_errors(hidden: Tensor, targets: Tensor) -> Tensor:
    """For each of `PENALTIES`, the squared error on the last fifth of the rows of a ridge fit to the others."""
    cut = max(1, int(0.8 * len(hidden)))
    left, values, right = torch.linalg.svd(hidden[:cut], full_matrices=False)  # one serves all penalties
    rest, fitted = hidden[cut:] @ right.T, left.T @ targets[:cut]
    predictions = (rest * (values / (values**2 + penalty)) @ fitted for penalty in PENALTIES)
    return torch.stack([(predicted - targets[cut:]).square().sum() for predicted in predictions])
