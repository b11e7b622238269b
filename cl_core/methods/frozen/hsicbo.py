"""After HSICBO (Li et al., AAAI 2024): layers on frozen features learn by an HSIC bottleneck, in unused directions.

Only the paper's outline was at hand, so this is no reproduction, and every size is inferred.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.contract import Method, Output, Stage, TaskWork
from cl_core.methods.frozen.settings import HSICBOSettings
from cl_core.methods.shared.orthonormal import orthonormal_after
from cl_core.models.backbone import Backbone
from cl_core.models.heads import clear_rows
from cl_core.transfers import DeviceCopies, upload


class HSICBO(Method):
    """Each of `layers` has one of `projectors` (D, D), and each class one of the fixed `vectors` (D).

    HSIC relates all pairs of a batch, which `forward` sees only a part of. So `kept` holds the task's `rows` with their
    frozen `features` and `labels` while it trains, and the term `members` tells `loss` which of them the batch has.
    """

    Settings = HSICBOSettings
    settings: HSICBOSettings
    projectors: Tensor
    vectors: Tensor

    def __init__(self, settings: HSICBOSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        width, depth = backbone.width, settings.hidden_layers + 1
        self.layers: Any = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(depth))
        self.register_buffer("projectors", torch.eye(width).repeat(depth, 1, 1))
        self.register_buffer("vectors", torch.zeros(0, width))
        self._copies = DeviceCopies()

    def add_task(self, task: Task) -> None:
        self.vectors = F.pad(self.vectors, (0, 0, 0, task.classes.stop - len(self.vectors)))

    def begin_task(self, task: Task, work: TaskWork) -> None:
        earlier, newest = self.vectors.tensor_split([task.classes.start])
        if not newest.any():  # else an earlier domain brought the same classes
            newest.copy_(work.compute_once(lambda: orthonormal_after([earlier], newest)))

        def measure(batch: Batch) -> dict[str, Tensor]:
            labels = F.one_hot(batch.labels - task.classes.start, len(task.classes))
            return {"features": self.backbone(batch.images), "labels": labels.to(batch.images.dtype)}

        rows = np.sort(task.rows["train"])
        self.kept = work.collect(measure, rows.tolist()) | {"rows": torch.from_numpy(rows)}

    def stages(self, task: Task) -> Sequence[Stage]:
        return [Stage(lr_scale={"": self.settings.hidden_lr_scale, f"layers.{len(self.layers) - 1}": 1})]

    def forward(self, batch: Batch) -> Output:
        if not (self.training and self.kept):
            return Output(self.activations(self.query_features(batch, self.backbone.embed(batch.images)))[-1])
        places = upload(torch.searchsorted(self.kept["rows"], torch.tensor(batch.rows)), batch.images.device)
        features = self._cached("features")
        members = places[:, None] == torch.arange(len(features), device=places.device)
        return Output(self.activations(features[places])[-1], {"members": members.to(features.dtype)})

    def activations(self, features: Tensor) -> list[Tensor]:
        """The features, then each layer's output. No gradient passes from one layer to another."""
        found = [features]
        for layer in self.layers:
            output = layer(found[-1].detach())
            found.append(output if layer is self.layers[-1] else F.layer_norm(output.relu(), output.shape[1:]))
        return found

    def scores(self, features: Tensor) -> Tensor:
        return F.linear(F.normalize(features), self.vectors) / self.settings.temperature

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.scores(features), labels, reduction="none")

    def loss(self, totals: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        parts = super().loss(totals, count)
        if "members" in totals:
            places, width = totals["members"].topk(count).indices, self.settings.kernel_width
            features, *hidden, _ = self.activations(self._cached("features")[places])
            wanted = kernel(features, width) - self.settings.beta * kernel(self._cached("labels")[places], width)
            parts["hsic"] = torch.stack([hsic(kernel(outputs, width), wanted) for outputs in hidden]).sum()
        return parts

    @contextmanager
    def constrain_step(self) -> Iterator[None]:
        """Projects the step itself. Under plain SGD that equals projecting the gradient, and under Adam it holds."""
        before = [layer.weight.clone() for layer in self.layers]
        yield
        for layer, old, projector in zip(self.layers, before, self.projectors, strict=True):
            layer.weight.copy_(old + (layer.weight - old) @ projector)

    def end_task(self, task: Task, work: TaskWork) -> None:
        def updated() -> Tensor:
            labels = self._cached("labels")
            shares = (labels / labels.sum(0).clamp(min=1)).T
            pairs = zip(self.projectors, self.activations(self._cached("features")), strict=False)
            alpha = self.settings.alpha
            new = [avoiding(old.cpu().double(), (shares @ inputs).cpu().double(), alpha) for old, inputs in pairs]
            return torch.stack(new).to(self.projectors.dtype)

        self.projectors.copy_(work.compute_once(updated))
        self.kept = {}

    def remove_classes(self, labels: list[int]) -> None:
        clear_rows(labels, range(len(self.vectors)), self.vectors)

    def _cached(self, name: str) -> Tensor:
        return self._copies.of(self.kept, name, self.vectors)


def kernel(rows: Tensor, width: float) -> Tensor:
    """The Gaussian kernel matrix (n, n) of rows (n, size), less 1. HSIC ignores a constant, which would cost digits."""
    lengths = rows.square().sum(1)
    return torch.expm1((2 * rows @ rows.T - lengths - lengths[:, None]) / (2 * width**2 * rows.shape[1]))


def hsic(first: Tensor, second: Tensor) -> Tensor:
    """tr(K₁HK₂H)/(n − 1)² of two kernel matrices. It is linear in each."""
    centred = first - first.mean(0) - first.mean(1, keepdim=True) + first.mean()
    return (centred * second).sum() / max(1, len(first) - 1) ** 2


def avoiding(projector: Tensor, inputs: Tensor, alpha: float) -> Tensor:
    """P = α(αI + Σ aaᵀ)⁻¹ with these inputs a (count, D) added to its sum."""
    for row in inputs:
        image = projector @ row
        projector = projector - image.outer(image) / (alpha + row @ image)
    return projector
