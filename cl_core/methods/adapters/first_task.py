"""What RanPAC and LayUP share: adapters that only the first task trains, and then ridge regression."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.classifiers.class_sums import added, class_sums, without_classes
from cl_core.classifiers.products import square
from cl_core.data.scenario import Task
from cl_core.methods.adapters.settings import FirstTaskSettings
from cl_core.methods.contract import Method, Report, Stage, TaskWork
from cl_core.methods.shared.mlp_adapters import AdapterSet, ScratchHead
from cl_core.methods.shared.prototypes import labelled_features
from cl_core.models.backbone import Backbone
from cl_core.models.heads import clear_rows
from cl_core.precision import to_float64

ROUNDING = 1e-10
"""A penalty below this share of G's trace would be lost in G's rounding errors."""
MOST_AT_ONCE = 20_000
"""The images whose inputs to the regression are held at once, and so the most that choose the penalty."""


class RidgeAfterAdapting(Method):
    """Scores are `inputs`(f)·V, with Vᵀ the `weight` (classes, inputs), which a subclass registers.

    `kept` holds G as `products`, Cᵀ as `class_sums`, and the last `penalty`.
    """

    settings: FirstTaskSettings
    weight: Tensor

    def __init__(self, settings: FirstTaskSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.adapters = AdapterSet(settings, backbone) if settings.adapters else None

    def inputs(self, features: Tensor) -> Tensor:
        """What the regression reads."""
        return features

    def penalty(self, features: Tensor, labels: Tensor) -> float:
        """λ, chosen on the task's own images. `kept` does not have them yet."""
        raise NotImplementedError

    def head_logits(self, features: Tensor) -> Tensor:
        return self.head(features)

    def add_task(self, task: Task) -> None:
        if task.index:
            self.requires_grad_(False)
        elif self.adapters:
            self.head = ScratchHead(self.backbone.width, task.classes, self.settings.head_scale)
        self.weight = F.pad(self.weight, (0, 0, 0, task.classes.stop - len(self.weight)))

    def stages(self, task: Task) -> Sequence[Stage]:
        return [Stage()] if self.adapters and not task.index else []

    def has_fixed_features(self) -> bool:
        return self.current_stage is None  # only the first task has a stage

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.head_logits(features), labels, reduction="none")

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
            return self.head_logits(features)
        scores = F.linear(self.inputs(features), self.weight) / self.settings.temperature
        return scores.masked_fill(~self.weight.any(1), -torch.inf)

    def report(self) -> Report:
        return Report({"ridge_penalty": self.kept["penalty"].item()})

    def _fitted(self, features: Tensor, labels: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Vᵀ and the new `kept`, on the CPU."""
        features = features.to(to_float64(self.weight[:0]))
        labels = labels.to(features.device)
        sums = {name: value.to(features.device) for name, value in self.kept.items()}
        for part, its_labels in zip(features.split(MOST_AT_ONCE), labels.split(MOST_AT_ONCE), strict=True):
            sums = added(sums, class_sums(self.inputs(part), its_labels, len(self.weight)))
        chosen = self.penalty(features, labels)
        gram = square(sums["products"], self.weight.shape[1])
        penalty = max(chosen, ROUNDING * gram.trace().item())
        gram.diagonal().add_(penalty)
        weight = torch.cholesky_solve(sums["class_sums"].T, torch.linalg.cholesky(gram)).T
        kept = {name: value.cpu() for name, value in sums.items()}
        return weight.cpu(), kept | {"penalty": torch.tensor(penalty, dtype=torch.float64)}
