"""Graft: a task trains a low-rank update, damped along the inputs of old tasks, and merges it into the backbone."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.held_out import hold_out
from cl_core.data.scenario import Task
from cl_core.methods.contract import Kept, Method, Output, Report, Stage, TaskWork
from cl_core.methods.graft.class_means import ClassSums, centred_cosines, class_sums, held_out_gain
from cl_core.methods.graft.images import shifted, teacher_of
from cl_core.methods.graft.settings import GraftSettings
from cl_core.models.adapters import by_block, linear_layers, low_rank
from cl_core.models.backbone import Backbone
from cl_core.transfers import DeviceCopies, upload

_ENOUGH_PATCHES = 64


class TaskCache(NamedTuple):
    """What a task's steps need. All but `damping` have a row for each of its images."""

    rows: Tensor
    features: Tensor
    """From before the task."""
    labels: Tensor
    held_out: Tensor
    taught: Tensor | None = None
    """The teacher's features."""
    damping: Tensor | None = None
    """P (layers, D, D)"""


class Graft(Method):
    """Adapts each block's linear layers that read D features: ΔW = B·A·P, with A (layers, rank, D).

    `sums` (classes, D) and `counts` give the class means. `kept` holds each layer's input `covariance` (layers, D, D)
    and the last update's `gain`.
    """

    Settings = GraftSettings
    settings: GraftSettings
    takes_any_labels = True
    cache = Kept("task", TaskCache)
    sums: Tensor
    counts: Tensor

    def __init__(self, settings: GraftSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.layers = linear_layers(backbone.vit.blocks, inputs=backbone.width)
        self.A = nn.Parameter(torch.zeros(len(self.layers), settings.rank, backbone.width))
        self.B = nn.ParameterList(torch.zeros(layer.out_features, settings.rank) for layer in self.layers.values())
        self.register_buffer("sums", torch.zeros(0, backbone.width))
        self.register_buffer("counts", torch.zeros(0))
        self._has_teacher = backbone.image_size < settings.teacher_size and backbone.patches < _ENOUGH_PATCHES
        # A task's few classes cannot show what the teacher gives to all others.
        self._held_out_share = 0 if self._has_teacher else settings.held_out
        self._on_device = DeviceCopies()

    def add_task(self, task: Task) -> None:
        self._strength = min(1.0, task.index / max(1.0, self.settings.ramp * self.task_count))
        added = task.classes.stop - len(self.counts)
        self.sums, self.counts = F.pad(self.sums, (0, 0, 0, added)), F.pad(self.counts, (0, added))

    def stages(self, task: Task) -> Sequence[Stage]:
        if len(task.classes) < 2 or (self.settings.adapted_from and not task.index):
            return []
        if task.index:
            return [Stage()] if self.settings.train_later_tasks else []
        has_enough = len(task.rows["train"]) >= self.settings.min_images * len(task.classes)
        return [Stage(min_steps=self.settings.first_steps)] if has_enough or self._has_teacher else []

    def begin_task(self, task: Task, work: TaskWork) -> None:
        self.kept.pop("gain", None)
        if self.settings.adapted_from and not task.index:
            self._take_backbone_of(Path(self.settings.adapted_from))
        if not self.stages(task):
            return
        rows = sorted(task.rows["train"].tolist())
        found = work.collect(lambda batch: {"features": self(batch).features, "labels": batch.labels}, rows)
        cache = TaskCache(torch.tensor(rows), **found, held_out=hold_out(found["labels"], self._held_out_share))
        if self._has_teacher:
            teacher = teacher_of(self.backbone, self.settings.teacher_size)
            cache = cache._replace(taught=work.collect(teacher, rows)["features"])
        self.A.copy_(torch.randn(self.A.shape, dtype=self.A.dtype) / self.backbone.width**0.5)
        if "covariance" in self.kept:
            gamma = self.settings.protection * self._strength**2
            cache = cache._replace(damping=work.compute_once(lambda: damping(self.kept["covariance"], gamma)))
        self.cache = cache
        self._add_to_means(self._first_sums(cache))

    def forward(self, batch: Batch) -> Output:
        if (cache := self.cache) is None:
            return Output(self.backbone(batch.images))
        updates = [partial(low_rank, down, up) for down, up in zip(self._down(cache), self.B, strict=True)]
        images = shifted(batch, self.settings.shift) if self.training else batch.images
        features = self.backbone(images, adapters=by_block(self.layers, updates))
        if not self.training:
            return Output(features)

        def of_batch(values: Tensor) -> Tensor:
            return upload(values[torch.searchsorted(cache.rows, torch.tensor(batch.rows))], features.device)

        features = torch.where(of_batch(cache.held_out)[:, None], features.detach(), features)
        turned = 1 - F.cosine_similarity(features, of_batch(cache.features))
        losses = {"distillation": self.settings.distillation * self._strength * turned}
        if cache.taught is not None:
            losses["teaching"] = self.settings.teaching * (1 - F.cosine_similarity(features, of_batch(cache.taught)))
        return Output(features, losses=losses)

    def has_fixed_features(self) -> bool:
        return self.cache is None and not self.settings.train_later_tasks

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.scores(features), labels, reduction="none")

    def scores(self, features: Tensor) -> Tensor:
        return centred_cosines(features, self.sums, self.counts) / self.settings.temperature

    def end_task(self, task: Task, work: TaskWork) -> None:
        if (cache := self.cache) is not None:
            self._add_to_means(self._first_sums(cache), sign=-1)
            if not self._held_out_share or self._gain(cache, work) >= self.settings.min_gain:
                for layer, down, up in zip(self.layers.values(), self._down(cache), self.B, strict=True):
                    layer.weight += up @ down
            for up in self.B:
                up.zero_()
            self.cache = None
        totals = work.sum_with_features(partial(self._statistics, task.index == 0 or self.settings.train_later_tasks))
        self._add_to_means(ClassSums(totals["sums"], totals["counts"]))
        if "covariance" in totals:
            self.kept["covariance"] = (totals["covariance"] + self.kept.get("covariance", 0)).to(self.A.dtype)

    def remove_classes(self, labels: list[int]) -> None:
        self.sums[labels], self.counts[labels] = 0, 0

    def report(self) -> Report:
        if (gain := self.kept.get("gain")) is None:
            return Report()
        return Report({"held_out_gain": gain.item(), "merged": float(gain >= self.settings.min_gain)})

    def _take_backbone_of(self, model: Path) -> None:
        stored = load_file(model / "state.safetensors")
        for name, weight in self.backbone.named_parameters(prefix="method.backbone"):
            weight.copy_(stored.get(name, weight))

    def _down(self, cache: TaskCache) -> Tensor:
        """A·P"""
        return self.A if cache.damping is None else self.A @ self._on_device.of(cache._asdict(), "damping", self.A)

    def _first_sums(self, cache: TaskCache) -> ClassSums:
        """The task's part of the class means while it trains."""
        return class_sums(cache.features[~cache.held_out], cache.labels[~cache.held_out], len(self.counts))

    def _add_to_means(self, new: ClassSums, sign: int = 1) -> None:
        self.sums += sign * new.sums.to(self.sums)
        self.counts += sign * new.counts.to(self.counts)

    def _gain(self, cache: TaskCache, work: TaskWork) -> float:
        if not cache.held_out.any():  # with a single image a class, nothing can vouch for the update
            return -torch.inf
        after = work.collect(lambda batch: {"features": self(batch).features}, cache.rows.tolist())["features"]
        old = ClassSums(self.sums.cpu(), self.counts.cpu())
        gain = partial(
            held_out_gain, cache.features, after, cache.labels, cache.held_out, old, self.settings.temperature
        )
        self.kept["gain"] = work.compute_once(gain)
        return self.kept["gain"].item()

    def _statistics(self, with_covariance: bool, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        products = []

        def observe(tokens: Tensor) -> Tensor:
            with self.backbone.full_precision(tokens):
                inputs = tokens.flatten(0, 1).to(self.A.dtype)
                products.append(F.linear(inputs.T, inputs.T))  # which a CPU does faster than `@`
            return tokens.new_zeros(())

        observers = by_block(self.layers, [observe] * len(self.layers)) if with_covariance else None
        features = self.backbone(batch.images, adapters=observers)
        sums = class_sums(features, batch.labels, len(self.counts))._asdict()
        return features, sums | ({"covariance": torch.stack(products)} if products else {})


def damping(covariances: Tensor, gamma: float) -> Tensor:
    """P = (I + γ·C / c̄)⁻¹ for each C (layers, D, D), where c̄ is the mean of its diagonal."""
    exact = covariances.double()
    mean_variance = exact.diagonal(dim1=1, dim2=2).mean(1).clamp(min=1e-30)[:, None, None]
    return torch.linalg.inv(torch.eye(exact.shape[-1]) + gamma * exact / mean_variance).to(covariances.dtype)
