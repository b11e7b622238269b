"""PGP (Qiao et al., ICLR 2024) on DualPrompt: the key prefixes' gradients avoid old tasks' attention queries."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.contract import Report, TaskWork
from cl_core.methods.dualprompt import DualPrompt, DualPromptSettings
from cl_core.methods.inflora import free_directions
from cl_core.models.adapters import qkv_layers
from cl_core.models.backbone import Backbone
from cl_core.transfers import DeviceCopies


class PGPSettings(DualPromptSettings):
    energy: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """ε: the share of a task's query energy that is closed to later tasks. 0 gives DualPrompt."""


class PGP(DualPrompt):
    """`kept` holds each prompted block's orthonormal `basis.<block>` (D, directions) of old queries, V."""

    Settings = PGPSettings
    settings: PGPSettings

    def __init__(self, settings: PGPSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.layers = qkv_layers(backbone.vit.blocks[: settings.general_blocks + settings.expert_blocks])
        self.kept = {f"basis.{block}": torch.zeros(backbone.width, 0).double() for block in range(len(self.layers))}
        self._copies = DeviceCopies()

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        nn.init.trunc_normal_(self.heads.layers[-1].get_parameter("weight"), std=0.02)

    @contextmanager
    def constrain_step(self) -> Iterator[None]:
        """G − G·V·Vᵀ. The optimiser comes after it, as in the authors' program, so Adam's step is not orthogonal."""
        assert self.general.grad is not None
        for block, gradient in enumerate([*self.general.grad[:, 0], *self.experts[-1].grad[:, 0]]):
            basis = self._copies.of(self.kept, f"basis.{block}", gradient)
            gradient -= gradient @ basis @ basis.T
        yield

    def end_task(self, task: Task, work: TaskWork) -> None:
        totals, energy = work.sum_over_task(self.query_products, augmented=True), self.settings.energy
        self.kept = work.compute_once(
            lambda: {name: grown(totals[name], basis, energy, not task.index) for name, basis in self.kept.items()}
        )

    def query_products(self, batch: Batch) -> dict[str, Tensor]:
        """By basis name: Σ qqᵀ over the block's attention queries, with their heads joined."""
        outputs: dict[nn.Module, Tensor] = {}  # the prompted pass comes last, and replaces the one without prompts
        with ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_hook(lambda own, _, output: outputs.update({own: output})))
            self(batch)
        queries = (outputs[layer].chunk(3, dim=-1)[0].flatten(0, 1).to(self.general.dtype) for layer in self.layers)
        return {f"basis.{block}": rows.T @ rows for block, rows in enumerate(queries)}

    def report(self) -> Report:
        return Report({"protected_directions": sum(basis.shape[1] for basis in self.kept.values())})


def grown(products: Tensor, basis: Tensor, energy: float, is_first: bool) -> Tensor:
    """V with as many more directions as make ‖VVᵀA‖² that share of ‖A‖². The first task stops one short of it."""
    vectors, values = free_directions(products, basis)
    covered = torch.cat([(basis.T @ products).square().sum()[None], values.square()]).cumsum(0)
    count = int((covered < energy * products.square().sum()).sum())
    return torch.cat([basis, vectors[:, : max(0, count - is_first)]], dim=1)
