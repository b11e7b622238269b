"""PGP (Qiao et al., ICLR 2024) on DualPrompt: the key prefixes' gradients avoid old tasks' attention queries."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.contract import Report, TaskWork
from cl_core.methods.prompts.dualprompt import DualPrompt
from cl_core.methods.prompts.settings import PGPSettings
from cl_core.methods.shared.orthonormal import free_directions
from cl_core.models.adapters import qkv_layers
from cl_core.models.backbone import Backbone
from cl_core.transfers import DeviceCopies

_COMPONENTS = 50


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
        """G − G·V·Vᵀ. The optimiser comes after it, as in the official code, so Adam's step is not orthogonal."""
        assert self.general.grad is not None
        for block, gradient in enumerate([*self.general.grad[:, 0], *self.experts[-1].grad[:, 0]]):
            basis = self._copies.of(self.kept, f"basis.{block}", gradient)
            gradient -= gradient @ basis @ basis.T
        yield

    def end_task(self, task: Task, work: TaskWork) -> None:
        if self.settings.directions == "official":
            totals = self.score_products(task, work)
        else:
            totals = work.sum_over_task(self.query_products, augmented=True)
        energy = self.settings.energy
        self.kept = work.compute_once(
            lambda: {name: grown(totals[name], basis, energy, not task.index) for name, basis in self.kept.items()}
        )

    def score_products(self, task: Task, work: TaskWork) -> dict[str, Tensor]:
        """By basis name: RRᵀ, where R holds the PCA scores of D random images' queries. A smaller task's repeat."""
        width, rows = self.backbone.width, task.rows["train"]
        drawn = rows[torch.randperm(len(rows))[:width].numpy()].tolist()

        def measure(name: str, batch: Batch) -> dict[str, Tensor]:
            return {name: self.queries(batch)[name]}

        products = {}
        for name in self.kept:  # a pass for each, since one block's queries take 465 MB on ViT-B/16
            queries = work.collect(partial(measure, name), drawn, augmented=True)[name]
            products[name] = work.compute_once(partial(pca_score_products, queries))
        return products

    def query_products(self, batch: Batch) -> dict[str, Tensor]:
        """By basis name: Σ qqᵀ over the block's attention queries."""
        return {name: (rows := queries.flatten(0, 1)).T @ rows for name, queries in self.queries(batch).items()}

    def queries(self, batch: Batch) -> dict[str, Tensor]:
        """By basis name: the block's attention queries (images, tokens, D), with their heads joined."""
        outputs: dict[nn.Module, Tensor] = {}  # the prompted pass comes last, and replaces the one without prompts
        with ExitStack() as hooks:
            for layer in self.layers:
                hooks.enter_context(layer.register_forward_hook(lambda own, _, output: outputs.update({own: output})))
            self(batch)
        queries = (outputs[layer].chunk(3, dim=-1)[0].to(self.general.dtype) for layer in self.layers)
        return {f"basis.{block}": rows.contiguous() for block, rows in enumerate(queries)}

    def report(self) -> Report:
        return Report({"protected_directions": sum(basis.shape[1] for basis in self.kept.values())})


def pca_score_products(queries: Tensor) -> Tensor:
    """RRᵀ (D, D) is the Gram matrix of the centred images, cut to its leading components."""
    images, _, width = queries.shape
    gram = torch.zeros(width, width).double()
    for token in queries.unbind(1):
        rows = token.double()[torch.arange(width) % images]
        rows = rows - rows.mean(0)
        gram += rows @ rows.T
    values, vectors = torch.linalg.eigh(gram)
    return (vectors * values)[:, -_COMPONENTS:] @ vectors[:, -_COMPONENTS:].T


def grown(products: Tensor, basis: Tensor, energy: float, is_first: bool) -> Tensor:
    """V with as many more directions as make ‖VVᵀA‖² that share of ‖A‖². The first task stops one short of it."""
    vectors, values = free_directions(products, basis)
    covered = torch.cat([(basis.T @ products).square().sum()[None], values.square()]).cumsum(0)
    count = int((covered < energy * products.square().sum()).sum())
    return torch.cat([basis, vectors[:, : max(0, count - is_first)]], dim=1)
