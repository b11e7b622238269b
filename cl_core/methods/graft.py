"""Graft: each task trains a low-rank update, damped along the inputs of old tasks, and then merges it."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.contract import Method, MethodSettings, Output, Report, Stage, TaskWork
from cl_core.models.adapters import Adapter, BlockAdapters
from cl_core.models.backbone import Backbone
from cl_core.precision import to_float64
from cl_core.settings import FROM_SECOND_TASK, Temperature, Weight
from cl_core.transfers import upload

_MOST_HELD_OUT_PER_CLASS = 10
_ENOUGH_PATCHES = 64


class GraftSettings(MethodSettings):
    temperature: Temperature = 1 / 16
    """The cosines with the centred class means are divided by this."""
    rank: Annotated[int, Field(ge=1, le=256)] = 16
    """The rank of each layer's update."""
    protection: Annotated[Weight, FROM_SECOND_TASK] = 20.0
    """γ: how strongly updates are damped along old tasks' inputs. 0 protects nothing."""
    distillation: Annotated[Weight, FROM_SECOND_TASK] = 1.0
    """The weight of the loss on features that turn away from those before the task."""
    ramp: Annotated[float, Field(ge=0, le=1), FROM_SECOND_TASK] = 0.2
    """Protection and distillation reach their full strength after this share of the planned tasks."""
    teacher_size: Annotated[int, Field(ge=0, le=2048)] = 112
    """Smaller images, if they have under 64 patches, are enlarged to this side for the pretrained backbone, whose
    features the update then learns to give. 0 has no such teacher."""
    teaching: Weight = 5.0
    """The weight of the loss on features that turn away from the teacher's."""
    train_later_tasks: Annotated[bool, FROM_SECOND_TASK] = True
    """Off adapts the backbone to the first task alone, and later tasks only add their class means."""
    shift: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """Training images move at random by up to this share of their side, so that they are cut into other patches."""
    first_steps: Annotated[int, Field(ge=0, le=10**6)] = 48
    """A first task with fewer steps than this gets up to four times the epochs."""
    held_out: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """The share of each class's training images, 1 to 10 of them, that judges the update instead of training it.
    0 merges every update, and so does a teacher."""
    min_gain: Annotated[float, Field(ge=-100, le=100)] = 0.1
    """An update is dropped unless those images' true classes gain so many points of probability, as a mean less its
    standard error."""

    def ignored(self) -> dict[str, str]:
        later = [] if self.train_later_tasks else ["protection", "distillation", "ramp"]
        reasons = dict.fromkeys(later, "method.train_later_tasks is off")
        reasons |= {} if self.teacher_size else {"teaching": "method.teacher_size is 0"}
        return reasons | ({} if self.held_out else {"min_gain": "method.held_out is 0"})


class Graft(Method):
    """Adapts each block's linear layers that read D features: ΔW = B·A·P, with A (layers, rank, D).

    `sums` (classes, D) and `counts` give the class means. `kept` holds each layer's input `covariance` (layers, D, D)
    and the last `gain`. Its `task.*` entries last for one task.
    """

    Settings = GraftSettings
    settings: GraftSettings
    caches_features = True
    takes_any_labels = True
    sums: Tensor
    counts: Tensor

    def __init__(self, settings: GraftSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.layers = [
            (index, name, layer)
            for index, block in enumerate(backbone.vit.blocks)
            for name, layer in block.named_modules()
            if isinstance(layer, nn.Linear) and layer.in_features == backbone.width
        ]
        self.A = nn.Parameter(torch.zeros(len(self.layers), settings.rank, backbone.width))
        self.B = nn.ParameterList(torch.zeros(layer.out_features, settings.rank) for *_, layer in self.layers)
        self.register_buffer("sums", torch.zeros(0, backbone.width))
        self.register_buffer("counts", torch.zeros(0))
        self._ending: dict[str, Tensor] = {}
        self._has_teacher = backbone.image_size < settings.teacher_size and backbone.patches < _ENOUGH_PATCHES
        # A task's few classes cannot show what the teacher gives to all others.
        self._held_out_share = 0 if self._has_teacher else settings.held_out

    def add_task(self, task: Task) -> None:
        # Early updates adapt the backbone to the kind of image, which serves the many classes still to come.
        self._strength = min(1.0, task.index / max(1.0, self.settings.ramp * self.task_count))
        added = task.classes.stop - len(self.counts)
        self.sums, self.counts = F.pad(self.sums, (0, 0, 0, added)), F.pad(self.counts, (0, added))

    def stages(self, task: Task) -> Sequence[Stage]:
        if not self._trains(task):
            return []
        return [Stage() if task.index else Stage(min_steps=self.settings.first_steps)]

    def begin_task(self, task: Task, work: TaskWork) -> None:
        if not self._trains(task):
            return
        rows = torch.tensor(sorted(task.rows["train"].tolist()))
        found = work.collect(lambda batch: {"features": self(batch).features, "labels": batch.labels}, rows.tolist())
        held_out = hold_out(found["labels"], self._held_out_share)
        self.kept |= {f"task.{name}": value for name, value in (found | {"rows": rows, "held_out": held_out}).items()}
        self._add_to_means(self._class_sums(found["features"][~held_out], found["labels"][~held_out]))
        if self._has_teacher:
            self.kept["task.taught"] = self._teacher_features(work, rows)
        self.A.copy_(torch.randn(self.A.shape, dtype=self.A.dtype) / math.sqrt(self.backbone.width))
        if "covariance" in self.kept:
            gamma = self.settings.protection * self._strength**2
            self.kept["task.damping"] = work.compute_once(lambda: damping(self.kept["covariance"], gamma))

    def forward(self, batch: Batch) -> Output:
        if "task.rows" not in self.kept:
            return Output(self.backbone(batch.images))
        updates = [partial(_low_rank, down, up) for down, up in zip(self._down(), self.B, strict=True)]
        images = shifted(batch, self.settings.shift) if self.training else batch.images
        features = self.backbone(images, adapters=self._by_block(updates))
        if not self.training:
            return Output(features)
        before, held_out = (_of_batch(self.kept, name, batch) for name in ("task.features", "task.held_out"))
        features = torch.where(held_out[:, None], features.detach(), features)
        terms = {"distillation": 1 - F.cosine_similarity(features, before)}
        if "task.taught" in self.kept:
            terms["teaching"] = 1 - F.cosine_similarity(features, _of_batch(self.kept, "task.taught", batch))
        return Output(features, terms)

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.scores(features), labels, reduction="none")

    def loss(self, totals: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        weights = {"distillation": self.settings.distillation * self._strength, "teaching": self.settings.teaching}
        return {name: weights.get(name, 1) * total / count for name, total in totals.items()}

    def scores(self, features: Tensor) -> Tensor:
        return centred_cosines(features, self.sums, self.counts) / self.settings.temperature

    def end_task(self, task: Task, work: TaskWork) -> None:
        trained = "task.rows" in self.kept
        unmerged = self.merge() if trained else []
        self._ending = {name: self.kept.pop(name) for name in list(self.kept) if name.startswith("task.")}
        self.kept.pop("gain", None)
        measure = partial(self._statistics, task.index == 0 or self.settings.train_later_tasks)
        totals = work.sum_with_features(measure)
        if trained:
            features, labels, held_out = (self._ending[f"task.{name}"] for name in ("features", "labels", "held_out"))
            before = self._class_sums(features[~held_out], labels[~held_out])
            self._add_to_means({name: -value for name, value in before.items()})
            if held_out.any():
                self.kept["gain"] = work.compute_once(lambda: self._gain(before, totals))
            if not self._merged():
                for (*_, layer), weight in zip(self.layers, unmerged, strict=True):
                    layer.weight.copy_(weight)
                totals = work.sum_with_features(measure)
        self._add_to_means(totals)
        if "covariance" in totals:
            self.kept["covariance"] = (totals["covariance"] + self.kept.get("covariance", 0)).to(self.A.dtype)

    def merge(self) -> list[Tensor]:
        """Add the updates to the backbone and reset them. Returns the layers' weights as they were."""
        unmerged = [layer.weight.clone() for *_, layer in self.layers]
        for (*_, layer), down, up in zip(self.layers, self._down(), self.B, strict=True):
            layer.weight += up @ down
            up.zero_()
        return unmerged

    def remove_classes(self, labels: list[int]) -> None:
        self.sums[labels], self.counts[labels] = 0, 0

    def features_before(self, batch: Batch) -> Tensor:
        return _of_batch(self._ending, "task.features", batch) if self._ending else self(batch).features

    def exposure(self, batch: Batch) -> Tensor:
        dropped = "gain" in self.kept and not self._merged()
        if dropped or not self._ending or not self._ending["task.held_out"].any():
            return super().exposure(batch)
        return torch.where(_of_batch(self._ending, "task.held_out", batch), -1, 1)

    def report(self) -> Report:
        if "gain" not in self.kept:
            return Report()
        return Report({"held_out_gain": self.kept["gain"].item(), "merged": float(self._merged())})

    def _trains(self, task: Task) -> bool:
        return len(task.classes) > 1 and (task.index == 0 or self.settings.train_later_tasks)

    def _teacher_features(self, work: TaskWork, rows: Tensor) -> Tensor:
        teacher = self.backbone.pretrained_at(self.settings.teacher_size).to(self.A)
        teacher.bf16, teacher.tf32 = self.backbone.bf16, self.backbone.tf32

        def measure(batch: Batch) -> dict[str, Tensor]:
            enlarged = F.interpolate(batch.images, teacher.image_size, mode="bicubic")
            share = max(1, len(enlarged) * self.backbone.patches // teacher.patches)  # as many tokens as the batch has
            return {"features": torch.cat([teacher(images) for images in enlarged.split(share)])}

        return work.collect(measure, rows.tolist())["features"]

    def _down(self) -> Tensor:
        """A·P"""
        if "task.damping" not in self.kept:
            return self.A
        self.kept["task.damping"] = self.kept["task.damping"].to(self.A)
        return self.A @ self.kept["task.damping"]

    def _by_block(self, adapters: Sequence[Adapter]) -> list[BlockAdapters]:
        blocks: list[dict[str, Adapter]] = [{} for _ in range(self.backbone.depth)]
        for (index, name, _), adapter in zip(self.layers, adapters, strict=True):
            blocks[index][name] = adapter
        return [BlockAdapters(layers=layers) for layers in blocks]

    def _statistics(self, with_covariance: bool, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        products = []

        def observe(tokens: Tensor) -> Tensor:
            with self.backbone.full_precision(tokens):
                inputs = tokens.flatten(0, 1).to(self.A.dtype)
                products.append(inputs.T @ inputs)
            return tokens.new_zeros(())

        observers = self._by_block([observe] * len(self.layers)) if with_covariance else None
        features = self.backbone(batch.images, adapters=observers)
        sums = self._class_sums(features, batch.labels) | ({"covariance": torch.stack(products)} if products else {})
        if self._ending:
            is_held_out = self._ending["task.rows"][self._ending["task.held_out"], None] == torch.tensor(batch.rows)
            sums["held_out"] = is_held_out.to(exact := to_float64(features)) @ exact
        return features, sums

    def _class_sums(self, features: Tensor, labels: Tensor) -> dict[str, Tensor]:
        members = to_float64(F.one_hot(labels, len(self.counts)))
        return {"sums": members.T @ to_float64(features), "counts": members.sum(0)}

    def _add_to_means(self, totals: dict[str, Tensor]) -> None:
        self.sums += totals["sums"].to(self.sums)
        self.counts += totals["counts"].to(self.counts)

    def _gain(self, before: dict[str, Tensor], after: dict[str, Tensor]) -> Tensor:
        """The held-out images' mean gain less its standard error, under class means that leave them out."""
        held_out = self._ending["task.held_out"]
        labels, counts = self._ending["task.labels"][held_out], self.counts.cpu() + before["counts"]

        def probability(features: Tensor, sums: Tensor) -> Tensor:
            logits = centred_cosines(features.double(), self.sums.cpu() + sums, counts) / self.settings.temperature
            return 100 * logits.softmax(1).gather(1, labels[:, None])

        now = probability(after["held_out"], after["sums"] - self._class_sums(after["held_out"], labels)["sums"])
        gains = now - probability(self._ending["task.features"][held_out], before["sums"])
        return gains.mean() - (gains.std() / math.sqrt(len(gains)) if len(gains) > 1 else gains.abs().sum())

    def _merged(self) -> bool:
        """With a single image a class, nothing can vouch for the update."""
        return not self._held_out_share or float(self.kept.get("gain", -math.inf)) >= self.settings.min_gain


def damping(covariances: Tensor, gamma: float) -> Tensor:
    """P = (I + γ·C / c̄)⁻¹ for each C (layers, D, D), where c̄ is the mean of its diagonal."""
    exact = covariances.double()
    mean_variance = exact.diagonal(dim1=1, dim2=2).mean(1).clamp(min=1e-30)[:, None, None]
    return torch.linalg.inv(torch.eye(exact.shape[-1]) + gamma * exact / mean_variance).to(covariances.dtype)


def centred_cosines(features: Tensor, sums: Tensor, counts: Tensor) -> Tensor:
    """(n, classes), about the mean of the class means. A class with no image yet gets −∞."""
    means, present = sums / counts.clamp(min=1)[:, None], counts > 0
    centre = (means * present[:, None]).sum(0) / present.sum()
    return (F.normalize(features - centre) @ F.normalize(means - centre).T).masked_fill(~present, -torch.inf)


def hold_out(labels: Tensor, share: float) -> Tensor:
    """A random mask over the images, which leaves every class at least one."""
    mask = torch.zeros(len(labels), dtype=torch.bool)
    for label in labels.unique() if share else ():
        members = (labels == label).nonzero()[:, 0]
        count = min(math.ceil(share * len(members)), _MOST_HELD_OUT_PER_CLASS, len(members) - 1)
        mask[members[torch.randperm(len(members))[:count]]] = True
    return mask


def shifted(batch: Batch, share: float) -> Tensor:
    """Each image moved by whole pixels, with its borders mirrored."""
    side = batch.images.shape[-1]
    reach = int(share * side)
    padded = F.pad(batch.images, (reach,) * 4, mode="reflect")
    starts = (batch.uniform(2, key="shift") * (2 * reach + 1)).long().clamp(max=2 * reach)
    rows, columns = (starts[..., None] + torch.arange(side, device=starts.device)).unbind(1)
    return padded.take_along_dim(rows[:, None, :, None], dim=2).take_along_dim(columns[:, None, None], dim=3)


def _low_rank(down: Tensor, up: Tensor, tokens: Tensor) -> Tensor:
    return F.linear(F.linear(tokens, down), up)


def _of_batch(cache: dict[str, Tensor], name: str, batch: Batch) -> Tensor:
    positions = torch.searchsorted(cache["task.rows"], torch.tensor(batch.rows))
    return upload(cache[name][positions], batch.images.device)
