"""A mixture of prompt experts in each block, whose updates are projected onto the null space of old tasks' inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import fmean

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.methods.contract import Method, Output, Report, TaskWork
from cl_core.methods.cpg.null_space import decompose, null_projector, protected_rank, relax
from cl_core.methods.cpg.routing import imbalance, route, smooth_load
from cl_core.methods.cpg.settings import CPGSettings, VPTSettings
from cl_core.models.backbone import Backbone
from cl_core.precision import to_float64


class CPG(Method):
    """Routers are (blocks, D, M) and experts (blocks, M, L, D).

    `kept` holds `covariance.routers` (XᵀX) and `covariance.experts` (AᵀA), which are all that remains of old
    images, and during a task the `projector.*` derived from them.
    """

    Settings = CPGSettings
    settings: CPGSettings

    def __init__(self, settings: CPGSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.blocks = settings.blocks or backbone.depth
        if self.blocks > backbone.depth:
            raise InputError(f"method.blocks is {self.blocks}, but the backbone has only {backbone.depth} blocks.")
        experts = settings.experts if settings.mixture else 1
        self.experts = nn.Parameter(torch.empty(self.blocks, experts, settings.length, backbone.width).uniform_(-1, 1))
        if settings.mixture:
            self.routers = nn.Parameter(torch.zeros(self.blocks, backbone.width, experts))
            if settings.noise:
                self.noise_routers = nn.Parameter(torch.zeros_like(self.routers))

    def forward(self, batch: Batch) -> Output:
        if not self.settings.mixture:
            prompts = self.experts.unbind()
            return Output(self.backbone(batch.images, lambda block, _: prompts[block] if block < self.blocks else None))
        features, routing = self.trace(batch)
        return Output(features, {"importance": routing["mixture"], "load": routing["load"]})

    def trace(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Features, and each block's router `input`, `mixture` and `load` as (n, blocks, ...)."""
        top_k = self.settings.top_k
        noise = batch.noise(self.blocks, self.settings.experts) if self.settings.noise and self.training else None
        # Indexing a parameter in every block would allocate its whole gradient once per block.
        routers, experts = self.routers.unbind(), self.experts.unbind()
        seen: dict[str, list[Tensor]] = {"input": [], "mixture": [], "load": []}

        def generate(block: int, class_tokens: Tensor) -> Tensor | None:
            if block >= self.blocks:
                return None
            logits = class_tokens @ routers[block]
            if noise is None:
                mixture, chosen = route(logits, top_k)
                load = chosen.to(logits.dtype)
            else:
                deviation = F.softplus(class_tokens @ self.noise_routers[block]) + 0.01
                noisy = logits + deviation * noise[:, block]
                mixture, chosen = route(noisy, top_k)
                load = smooth_load(logits, noisy, deviation, chosen, top_k)
            for name, value in (("input", class_tokens), ("mixture", mixture), ("load", load)):
                seen[name].append(value)
            return torch.tensordot(mixture, experts[block], dims=1)

        features = self.backbone(batch.images, generate)
        return features, {name: torch.stack(values, dim=1) for name, values in seen.items()}

    def prompting(self, batch: Batch) -> dict[str, Tensor]:
        if not self.settings.mixture:
            return {"prompts": self.experts.expand(len(batch), -1, -1, -1, -1)}
        mixture = self.trace(batch)[1]["mixture"]
        return {"coefficients": mixture, "prompts": torch.einsum("nbm,bmld->nbld", mixture, self.experts)}

    def loss(self, totals: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        parts = super().loss(totals, count)
        if self.settings.mixture:
            parts["balance"] = self.settings.balance * imbalance(totals["importance"], totals["load"]).mean()
        return parts

    def begin_task(self, task: Task, work: TaskWork) -> None:
        parts = self._projected()
        self.kept |= work.compute_once(lambda: {f"projector.{part}": self._projector(part) for part in parts})

    @contextmanager
    def constrain_step(self) -> Iterator[None]:
        projected = {part: self.get_parameter(part) for part in self._projected()}
        if self.settings.project == "gradient":
            for part, parameter in projected.items():
                if parameter.grad is not None:
                    parameter.grad = self._project(part, parameter.grad)
            yield
            return
        before = {part: parameter.clone() for part, parameter in projected.items()}
        yield
        for part, parameter in projected.items():
            parameter.copy_(before[part] + self._project(part, parameter - before[part]))

    def end_task(self, task: Task, work: TaskWork) -> None:
        if not self.settings.mixture:
            return
        sums = work.sum_with_features(self._covariances)
        self.kept = {name: value for name, value in self.kept.items() if not name.startswith("projector.")}
        self.kept |= {name: total + self.kept.get(name, 0) for name, total in sums.items()}

    def report(self) -> Report:
        if not self.settings.mixture:
            return Report()
        covariances = {part: self.kept[f"covariance.{part}"] for part in ("routers", "experts")}
        metrics, spectra, warnings = {}, {}, []
        for part, covariance in covariances.items():
            values, _ = decompose(covariance)
            ranks = self._ranks(part, values) if part in self._projected() else [0] * self.blocks
            spectra[part] = {"protected_ranks": ranks, "singular_values": values.tolist()}
            metrics[f"protected_rank/{part}"] = fmean(ranks)
            if part in self._projected():
                warnings += _extreme_ranks(part, ranks, values.shape[-1])
        return Report(metrics, {"spectra": spectra}, {"covariances": covariances}, warnings)

    def _projected(self) -> list[str]:
        """The parameters whose updates are projected. The first task has nothing to protect."""
        wanted = {"routers": self.settings.project_routers, "experts": self.settings.project_experts}
        return [part for part, on in wanted.items() if on and f"covariance.{part}" in self.kept]

    def _covariances(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        features, routing = self.trace(batch)
        rows = {"routers": to_float64(routing["input"]), "experts": to_float64(routing["mixture"])}
        return features, {f"covariance.{part}": torch.einsum("nbi,nbj->bij", row, row) for part, row in rows.items()}

    def _ranks(self, part: str, spectra: np.ndarray) -> list[int]:
        alpha = self.settings.alpha_x if part == "routers" else self.settings.alpha_a
        return [protected_rank(spectrum, self.settings.threshold, alpha, self.settings.energy) for spectrum in spectra]

    def _projector(self, part: str) -> Tensor:
        spectra, directions = decompose(self.kept[f"covariance.{part}"])
        unit_norm = self.settings.scaling == "frobenius"
        blocks = zip(directions, self._ranks(part, spectra), strict=True)
        projector = torch.stack([null_projector(vectors, rank, unit_norm=unit_norm) for vectors, rank in blocks])
        return (relax(projector, self.settings.eta) if part == "experts" else projector).to(self.experts.dtype)

    def _project(self, part: str, update: Tensor) -> Tensor:
        name = f"projector.{part}"
        self.kept[name] = self.kept[name].to(update.device)
        return torch.bmm(self.kept[name], update.flatten(2)).view_as(update)


class VPT(CPG):
    """CPG's baseline."""

    Settings = VPTSettings


def _extreme_ranks(part: str, ranks: list[int], size: int) -> list[str]:
    warnings = []
    for extreme, meaning in ((0, "protects nothing, so old tasks may be forgotten"), (size, "leaves no room to learn")):
        if blocks := [str(block) for block, rank in enumerate(ranks, start=1) if rank == extreme]:
            warnings.append(f"method.threshold {meaning}: see the {part} of block {', '.join(blocks)}.")
    return warnings
