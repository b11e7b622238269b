"""InfLoRA (Liang and Li, CVPR 2024): a LoRA on keys and values that reads only directions unused by old tasks."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.methods.adapters.settings import InfLoRASettings
from cl_core.methods.contract import Method, Output, Report, TaskWork
from cl_core.methods.shared.orthonormal import free_directions
from cl_core.models.adapters import BlockAdapters, low_rank, qkv_layers
from cl_core.models.backbone import Backbone


class InfLoRA(Method):
    """ΔW = B·A, with A (blocks, rank, D) computed and B (blocks, keys and values, rank) trained. Each is then merged.

    `kept` holds each block's orthonormal `basis.<block>` (D, directions) of old inputs, M.
    """

    Settings = InfLoRASettings
    settings: InfLoRASettings
    A: Tensor

    def __init__(self, settings: InfLoRASettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        if settings.rank >= backbone.width:
            raise InputError(f"method.rank is {settings.rank}, but must be below the backbone's {backbone.width}.")
        self.layers = qkv_layers(backbone.vit.blocks)
        self.queries = self.layers[0].out_features // 3
        self.register_buffer("A", torch.zeros(backbone.depth, settings.rank, backbone.width))
        self.B = nn.Parameter(torch.zeros(backbone.depth, 2 * self.queries, settings.rank))
        self.kept = {f"basis.{block}": torch.zeros(backbone.width, 0).double() for block in range(backbone.depth)}

    def begin_task(self, task: Task, work: TaskWork) -> None:
        inputs = self._inputs(work)

        def leading() -> Tensor:
            return torch.stack([free_directions(*pair)[0][:, : self.settings.rank].T for pair in inputs.values()])

        self.A.copy_((work.compute_once(leading) / math.sqrt(3)).to(self.A.dtype))

    def forward(self, batch: Batch) -> Output:
        updates = [BlockAdapters(qkv=partial(low_rank, *pair)) for pair in zip(self.A, self._up(), strict=True)]
        return Output(self.backbone(batch.images, adapters=updates))

    def end_task(self, task: Task, work: TaskWork) -> None:
        self.merge()
        settings, inputs = self.settings, self._inputs(work)
        planned = settings.planned_tasks or self.task_count
        energy = settings.energy + (1 - settings.energy) * min(task.index, planned - 1) / planned
        self.kept = work.compute_once(
            lambda: {name: extended(*pair, energy, spare=settings.rank) for name, pair in inputs.items()}
        )

    def merge(self) -> None:
        """Add the updates to the backbone and reset them."""
        for layer, down, up in zip(self.layers, self.A, self._up(), strict=True):
            layer.weight += up @ down
        self.B.zero_()

    def report(self) -> Report:
        return Report({"fewest_free_directions": min(len(basis) - basis.shape[1] for basis in self.kept.values())})

    def _up(self) -> Tensor:
        """B, below rows of zeros for the queries."""
        return F.pad(self.B, (0, 0, self.queries, 0))

    def _inputs(self, work: TaskWork) -> dict[str, tuple[Tensor, Tensor]]:
        """By basis name: Σ xxᵀ over the attention's inputs, which is S but for a factor, and M."""

        def measure(batch: Batch) -> dict[str, Tensor]:
            products: dict[str, Tensor] = {}

            def observe(tokens: Tensor) -> Tensor:
                rows = tokens.flatten(0, 1).to(self.A.dtype)
                with self.backbone.full_precision(rows):
                    products[f"basis.{len(products)}"] = rows.T @ rows
                return tokens.new_zeros(())

            self.backbone(batch.images, adapters=[BlockAdapters(qkv=observe)] * self.backbone.depth)
            return products

        return {name: (total, self.kept[name]) for name, total in work.sum_over_task(measure, augmented=True).items()}


def extended(products: Tensor, basis: Tensor, energy: float, spare: int) -> Tensor:
    """M with as many more directions as cover that share of ‖S‖², but leaving `spare` free."""
    vectors, values = free_directions(products, basis)
    shares = values.square() / products.square().sum()
    covered_before = 1 - shares.flip(0).cumsum(0).flip(0)
    count = int((covered_before < energy).sum())
    if not basis.shape[1]:  # the official code stops one short in the first task
        count = max(1, count - 1)
    return torch.cat([basis, vectors[:, : min(count, len(values) - spare)]], dim=1)
