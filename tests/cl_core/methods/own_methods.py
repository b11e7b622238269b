"""Methods as researchers write them, each leaning on another part of the contract."""

import copy
import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from cl_core.methods.contract import Method, Output, Stage
from cl_core.models.adapters import BlockAdapters, Bottleneck, LowRank

SGD = {"train.optimizer": "sgd", "train.lr_schedule": "cosine-annealing", "train.warmup_epochs": 0.5}
CASES = {
    "Subclassed": {"train.optimizer": "adamw"},
    "BranchPerTask": {"classifier": "own"},
    "HookedAndMerged": {"gaussian.follow_drift": True, "train.drop_patches": 0.5},
    "FirstTaskOnly": SGD | {"classifier": "ridge", "ridge.width": 20},
    "CopiedTeacher": {"classifier": "own"},
    "ByLabel": {},
}
SETTINGS = {name: {"method.name": f"{__name__}:{name}"} | more for name, more in CASES.items()} | {
    "the LoRA example": {"method.name": "examples.lora:LoRA", "gaussian.follow_drift": True}
}
"""The overrides under which the contract test runs each."""


class LinearWithUpdate(nn.Linear):
    def __init__(self, plain):
        super().__init__(plain.in_features, plain.out_features)
        self.weight, self.bias = plain.weight, plain.bias
        self.update = LowRank(plain.in_features, plain.out_features, 4)

    def forward(self, x):
        return super().forward(x) + self.update(x)


class Subclassed(Method):
    """As loralib does it."""

    def __init__(self, settings, backbone, task_count):
        super().__init__(settings, backbone, task_count)
        for block in backbone.vit.blocks:
            block.attn.qkv = LinearWithUpdate(block.attn.qkv)


class WithBranches(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.branches = inner, nn.ModuleList()

    def forward(self, x):
        return self.inner(x) + sum(branch(x) for branch in self.branches)


class BranchPerTask(Method):
    """Each task adds an adapter with dropout inside the backbone, and freezes the earlier ones."""

    def __init__(self, settings, backbone, task_count):
        super().__init__(settings, backbone, task_count)
        self.wrappers = [WithBranches(block.mlp) for block in backbone.vit.blocks[:2]]
        for block, wrapper in zip(backbone.vit.blocks, self.wrappers, strict=False):
            block.mlp = wrapper

    def add_task(self, task):
        super().add_task(task)
        for wrapper in self.wrappers:
            wrapper.branches.requires_grad_(False).append(Bottleneck(self.backbone.width, 4, dropout=0.3))


class HookedAndMerged(Method):
    """A hook adds an update, which is merged through `.data` after each task. It also has a teacher."""

    keeps_previous = True

    def __init__(self, settings, backbone, task_count):
        super().__init__(settings, backbone, task_count)
        self.update = LowRank(backbone.width, 3 * backbone.width, 4)
        backbone.vit.blocks[1].attn.qkv.register_forward_hook(lambda _, x, output: output + self.update(x[0]))

    def forward(self, batch):
        features = self.backbone(batch.images)
        if not (self.training and self.previous):
            return Output(features)
        return Output(features, {"distance": (features - self.previous(batch).features).square().sum(1)})

    def loss(self, totals, count):
        return {name: total / count for name, total in totals.items()}

    def end_task(self, task, work):
        self.backbone.vit.blocks[1].attn.qkv.weight.data += self.update.B @ self.update.A
        self.update.B.zero_()
        self.update.A.normal_(std=0.1)


class FirstTaskOnly(Method):
    """Freezes its adapter in `end_task`, which no replay repeats. Its features are twice the backbone's width."""

    def __init__(self, settings, backbone, task_count):
        super().__init__(settings, backbone, task_count)
        self.adapter = Bottleneck(backbone.width, 4)
        self.heads.width *= 2

    def stages(self, task):
        return [Stage("warm", epochs=1, lr_scale={"adapter": 0.5}), Stage("settle")]

    def begin_stage(self, task, work):
        self.heads.layers[-1].bias += 0.1 * torch.randn(())

    def forward(self, batch):
        features = self.backbone(batch.images, adapters=[None, BlockAdapters(attention=self.adapter)])
        noise = 0.1 * torch.randn_like(features) + 0.1 * torch.randn(()) if self.training else 0
        return Output(torch.cat([features + noise, batch.dropout(features.tanh(), 0.2, "squashed")], dim=1))

    def end_task(self, task, work):
        self.adapter.requires_grad_(False)
        self.kept["solved"] = work.compute_once(lambda: torch.randn(3))
        self.kept |= work.sum_over_task(lambda batch: {"noisy": torch.randn_like(batch.images).sum()})
        self.kept |= work.sum_over_task(lambda batch: {"views": batch.images.sum()}, augmented=True)
        self.kept |= work.collect(lambda batch: {"rows": torch.tensor(batch.rows)}, task.rows["train"][:2])
        self.kept["drawn"] = torch.randn(3) + np.random.beta(1, 1) + random.random()


class CopiedTeacher(Method):
    """Fine-tunes one norm, and holds a copy of itself as a submodule."""

    def __init__(self, settings, backbone, task_count):
        super().__init__(settings, backbone, task_count)
        backbone.vit.norm.requires_grad_(True)

    def add_task(self, task):
        self.teacher = None
        if task.index:
            self.teacher = copy.deepcopy(self).requires_grad_(False)
        super().add_task(task)

    def forward(self, batch):
        features = self.backbone(batch.images)
        if not (self.training and self.teacher):
            return Output(features)
        return Output(features, {"turn": 1 - F.cosine_similarity(features, self.teacher(batch).features)})

    loss = HookedAndMerged.loss


class ByLabel(Method):
    """Each class has a parameter that only its own images reach, so a worker may have no gradient for it."""

    def __init__(self, settings, backbone, task_count):
        super().__init__(settings, backbone, task_count)
        self.shifts = nn.ParameterList()

    def add_task(self, task):
        super().add_task(task)
        self.shifts.requires_grad_(False).extend(torch.randn(self.backbone.width) for _ in task.classes)

    def forward(self, batch):
        features = self.backbone(batch.images)
        if self.training:
            first = len(self.shifts) - self.heads.classes[-1].stop
            features = features + torch.stack([self.shifts[first + label] for label in batch.labels.tolist()])
        return Output(features)
