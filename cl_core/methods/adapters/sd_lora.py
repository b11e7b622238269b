"""SD-LoRA (Wu et al., ICLR 2025): a LoRA per task on queries and values. Old ones keep their direction only."""

from functools import partial

import torch
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.adapters.settings import SDLoRASettings
from cl_core.methods.contract import Method, Output
from cl_core.models.adapters import BlockAdapters, low_rank, qkv_layers
from cl_core.models.backbone import Backbone

_FIRST_MAGNITUDE = 0.8


class SDLoRA(Method):
    """Each task adds an A (blocks, 2, rank, D) and a B (blocks, 2, outputs, rank), and restarts all `magnitudes`, α."""

    Settings = SDLoRASettings
    settings: SDLoRASettings

    def __init__(self, settings: SDLoRASettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.outputs = qkv_layers(backbone.vit.blocks)[0].out_features // 3
        self.A, self.B = nn.ParameterList(), nn.ParameterList()

    def add_task(self, task: Task) -> None:
        blocks, width, rank = self.backbone.depth, self.backbone.width, self.settings.rank
        self.requires_grad_(False)
        self.heads.add_initialized(task.classes, lambda weight: nn.init.kaiming_uniform_(weight, nonlinearity="linear"))
        self.A.append(torch.empty(blocks, 2, rank, width).uniform_(-(width**-0.5), width**-0.5))
        self.B.append(torch.zeros(blocks, 2, self.outputs, rank))
        self.magnitudes = nn.Parameter(torch.full((task.index + 1,), _FIRST_MAGNITUDE))

    def forward(self, batch: Batch) -> Output:
        updates = [BlockAdapters(qkv=partial(_queries_and_values, *pair)) for pair in zip(*self.factors(), strict=True)]
        return Output(self.backbone(batch.images, adapters=updates))

    def factors(self) -> tuple[Tensor, Tensor]:
        """All tasks' A and scaled B, joined along the rank, so that their product is ΔW."""
        A, B = torch.stack(list(self.A)), torch.stack(list(self.B))
        old_norms = torch.linalg.matrix_norm(A[:-1].detach()) * torch.linalg.matrix_norm(B[:-1].detach())
        norms = torch.cat([old_norms.clamp(min=1e-12), A.new_ones(1, *A.shape[1:3])])
        scaled = B * (self.magnitudes[:, None, None] / norms)[..., None, None]
        return A.movedim(0, 2).flatten(2, 3), scaled.movedim(0, 3).flatten(3)


def _queries_and_values(down: Tensor, up: Tensor, tokens: Tensor) -> Tensor:
    queries, values = (low_rank(*pair, tokens) for pair in zip(down, up, strict=True))
    return torch.cat([queries, torch.zeros_like(queries), values], dim=-1)
