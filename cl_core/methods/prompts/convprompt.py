"""ConvPrompt (Roy et al., CVPR 2024): each task adds kernels, which turn shared matrices into prefixes."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.contract import Method, Output, Stage, TaskWork, linear_in_totals
from cl_core.methods.prompts.settings import ConvPromptSettings
from cl_core.methods.shared.orthonormal import orthonormal_after
from cl_core.models.backbone import Backbone, Prefix


class Generators(nn.Module):
    """One task's `kernels` (matrices, generators, k, k), their `biases`, and `keys` (generators, D/4)."""

    def __init__(self, settings: ConvPromptSettings, matrices: int, key_width: int) -> None:
        super().__init__()
        count, side = settings.generators, settings.kernel
        self.kernels = nn.Parameter(torch.empty(matrices, count, side, side).uniform_(-1 / side, 1 / side))
        self.biases = nn.Parameter(torch.empty(matrices, count).uniform_(-1 / side, 1 / side))
        self.keys = nn.Parameter(torch.zeros(count, key_width), requires_grad=settings.train_keys)


class ConvPrompt(Method):
    """`shared` holds a matrix S for each block, side (keys or values) and head. `projection` is the network g."""

    Settings = ConvPromptSettings
    settings: ConvPromptSettings
    shared_before: Tensor

    def __init__(self, settings: ConvPromptSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        backbone.require_prefixes(settings.blocks, "method.blocks")
        attention, margin, width = backbone.vit.blocks[0].attn, settings.kernel - 1, backbone.width
        shape = (settings.blocks, 2, attention.num_heads, settings.length + margin, attention.head_dim + margin)
        self.shared = nn.Parameter(torch.empty(shape).uniform_(-1, 1))
        first, second = nn.Linear(width, width // 2), nn.Linear(width // 2, width // 4)
        self.projection = nn.Sequential(first, nn.ReLU(), second)
        for layer in (first, second):
            nn.init.trunc_normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
        self.by_task: Any = nn.ModuleList()
        self.register_buffer("shared_before", torch.zeros_like(self._shared_values()))
        for layer in backbone.vit.modules():
            if isinstance(layer, nn.LayerNorm):
                layer.requires_grad_(True)

    def add_task(self, task: Task) -> None:
        self.heads.add_initialized(task.classes, lambda weight: nn.init.trunc_normal_(weight, std=0.02))
        self.heads.layers[-1] = nn.Sequential(nn.LayerNorm(self.backbone.width), self.heads.layers[-1])
        self.by_task.requires_grad_(False)
        self.by_task.append(Generators(self.settings, self.shared.shape[:3].numel(), self.backbone.width // 4))

    def begin_task(self, task: Task, work: TaskWork) -> None:
        *earlier, newest = (generators.keys for generators in self.by_task)
        newest.copy_(work.compute_once(lambda: orthonormal_after(earlier, newest)))
        self.shared_before.copy_(self._shared_values())

    def stages(self, task: Task) -> Sequence[Stage]:
        return [Stage(lr_scale={"backbone": self.settings.norm_lr_scale if task.index else 1})]

    def forward(self, batch: Batch) -> Output:
        components, keys = self.components(), F.normalize(torch.cat([own.keys for own in self.by_task]))
        own: list[Tensor] = []

        def prefix_for(block: int, class_tokens: Tensor) -> Prefix | None:
            if block >= len(components):
                return None
            cosines = F.linear(F.normalize(self.projection(class_tokens)), keys)
            own.append(torch.einsum("nm,msld->snld", cosines, components[block]))
            return Prefix(*(own[-1] + own[-2] if block else own[-1]))

        return Output(self.backbone(batch.images, prefix_for))

    def components(self) -> Tensor:
        """Every generator's prefix (blocks, generators, keys or values, L, D). No image changes it."""
        kernels, biases = (torch.cat([getattr(own, part) for own in self.by_task], 1) for part in ("kernels", "biases"))
        matrices = self.shared.flatten(0, 2)
        slid = F.conv2d(matrices[None], kernels.flatten(0, 1)[:, None], biases.flatten(), groups=len(matrices))[0]
        return slid.unflatten(0, (*self.shared.shape[:3], -1)).permute(0, 3, 1, 4, 2, 5).flatten(-2)

    @linear_in_totals
    def loss(self, totals: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        parts = super().loss(totals, count)
        if len(self.by_task) > 1:
            parts["stability"] = self.settings.stability * (self._shared_values() - self.shared_before).abs().sum()
        return parts

    def _shared_values(self) -> Tensor:
        return parameters_to_vector([self.shared, *self.projection.parameters()])
