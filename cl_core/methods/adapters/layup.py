"""LayUP (Ahrens et al., TMLR 2024): adapters for the first task, then ridge regression on several blocks' tokens."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.classifiers.products import square
from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.methods.adapters.first_task import MOST_AT_ONCE, ROUNDING, RidgeAfterAdapting
from cl_core.methods.adapters.settings import LayUPSettings
from cl_core.methods.contract import Output, Stage
from cl_core.models.backbone import Backbone

PENALTIES = [1e-8, *(10 ** (power / 2) for power in range(-8, 7))]
_FOLDS = 4


class LayUP(RidgeAfterAdapting):
    """Its features are the class tokens that leave the last so many blocks, side by side and with no norm."""

    Settings = LayUPSettings
    settings: LayUPSettings
    takes_any_labels = True

    def __init__(self, settings: LayUPSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        if settings.blocks > backbone.depth:
            raise InputError(f"method.blocks is {settings.blocks}, but the backbone has only {backbone.depth} blocks.")
        self.register_buffer("weight", torch.zeros(0, settings.blocks * backbone.width))

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        if self.adapters:
            self.head.scale.requires_grad_(False)

    def stages(self, task: Task) -> Sequence[Stage]:
        return super().stages(task) if len(task.classes) > 1 else []

    def forward(self, batch: Batch) -> Output:
        entering: list[Tensor] = []
        run = self.backbone.features if self.backbone.pooling else self.backbone.class_token
        adapters = self.adapters.by_block() if self.adapters else None
        last = run(self.backbone.embed(batch.images), lambda _, token: entering.append(token), adapters=adapters)
        return Output(torch.cat([*entering, last][-self.settings.blocks :], dim=1))

    def head_logits(self, features: Tensor) -> Tensor:
        last = features[:, -self.backbone.width :]
        return self.head(last if self.backbone.pooling else self.backbone.final_norm(last))

    def penalty(self, features: Tensor, labels: Tensor) -> float:
        """The best in a stratified cross-validation. A small task leaves ties, which go to the nearest to the last."""
        sample = torch.randperm(len(labels))[:MOST_AT_ONCE].sort().values.to(labels.device)
        features, labels = features[sample], labels[sample]
        targets = F.one_hot(labels, len(self.weight)).double()
        gram, products = features.T @ features, features.T @ targets
        if self.kept:
            gram += square(self.kept["products"], len(gram)).to(gram)
            products[:, : len(self.kept["class_sums"])] += self.kept["class_sums"].T.to(gram)
        hits = cross_validated_hits(gram, products, features, targets).tolist()
        last = self.kept["penalty"].item() if self.kept else PENALTIES[-1]
        return max(zip(hits, PENALTIES, strict=True), key=lambda pair: (pair[0], -abs(math.log(pair[1] / last))))[1]


def cross_validated_hits(gram: Tensor, products: Tensor, features: Tensor, targets: Tensor) -> Tensor:
    """For each of `PENALTIES`, the images that are right while their fold is taken out of `gram` and `products`."""
    labels = targets.argmax(1)
    folds = labels.argsort(stable=True).argsort() % _FOLDS
    hits = torch.zeros(len(PENALTIES), dtype=torch.long, device=labels.device)
    for fold in folds.unique():
        held, its_targets = features[folds == fold], targets[folds == fold]
        values, vectors = torch.linalg.eigh(gram - held.T @ held)  # one serves all penalties
        turned, fitted = held @ vectors, vectors.T @ (products - held.T @ its_targets)
        for number, penalty in enumerate(PENALTIES):
            scores = turned / (values + (ROUNDING * gram.trace()).clamp(min=penalty)) @ fitted
            hits[number] += (scores.argmax(1) == labels[folds == fold]).sum()
    return hits
