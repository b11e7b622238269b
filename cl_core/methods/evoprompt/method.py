"""A small feed-forward memory in each block makes the prompt, and is fused with its earlier self after each task."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.methods.contract import Method, Output, Report, Stage, TaskWork
from cl_core.methods.evoprompt.composition import compose_rows
from cl_core.methods.evoprompt.fusion import Layer, Memory, align, fuse
from cl_core.methods.evoprompt.settings import EvoPromptSettings, EvoPromptSSettings
from cl_core.methods.shared.prototypes import sum_by_class
from cl_core.models.backbone import Backbone
from cl_core.models.heads import clear_rows
from cl_core.precision import to_float64

LAYERS = Memory._fields
_MOST_BLOCKS_AT_ONCE = 6
"""The transport solver has one thread, so blocks are aligned side by side. Each holds a plan over all its units."""


class EvoPrompt(Method):
    """The working memory is `keys` (blocks, d, D) and `values` (blocks, L·D, d).

    `kept` holds `prototypes` (one per head row), the global `attribution.*`, `summary.*` of the last fusion and,
    during a task, the `reference.*` memory. The first task leaves the same state whatever the switches say.
    """

    Settings = EvoPromptSettings
    settings: EvoPromptSettings

    def __init__(self, settings: EvoPromptSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        if settings.cci and backbone.width % settings.cci_slice:
            raise InputError(
                f"method.cci_slice is {settings.cci_slice}, which does not divide the backbone's {backbone.width} "
                "features. Use a number that does."
            )
        self.keys = _linear_weights(backbone.depth, settings.hidden, backbone.width)
        self.values = _linear_weights(backbone.depth, settings.length * backbone.width, settings.hidden)

    def forward(self, batch: Batch) -> Output:
        return Output(self.trace(batch)[0])

    def trace(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Features, and each layer's outputs (blocks, n, units)."""
        backbone, tokens = self.backbone, self.backbone.embed(batch.images)
        query = backbone.query(batch, tokens)
        own_tokens, hidden = tokens.shape[1], F.relu(query @ self.keys.mT)
        outputs = hidden @ self.values.mT
        *staying, last = outputs.unflatten(-1, (self.settings.length, -1)).unbind()
        for block, prompt in enumerate(staying):
            tokens = backbone.run_block(block, torch.cat([tokens, prompt], dim=1))
        tokens = backbone.run_block(len(staying), tokens, last, keep=backbone.pooled_tokens)
        return backbone.pool(tokens[:, :own_tokens]), {"keys": hidden, "values": outputs}

    def prompting(self, batch: Batch) -> dict[str, Tensor]:
        outputs = self.trace(batch)[1]
        return {"coefficients": outputs["keys"].transpose(0, 1), "prompts": outputs["values"].transpose(0, 1)}

    def begin_task(self, task: Task, work: TaskWork) -> None:
        prototypes = sum_by_class(self.backbone, task.classes, work)
        if task.index == 0:
            self.kept["prototypes"] = prototypes
            return
        if self.settings.cci:
            self.heads.layers[-1].get_parameter("weight").copy_(work.compute_once(lambda: self._composed(prototypes)))
        self.kept["prototypes"] = torch.cat([self.kept["prototypes"], prototypes])
        if self.settings.fusion:
            self.kept |= {f"reference.{name}": self.get_parameter(name).to("cpu", copy=True) for name in LAYERS}

    def stages(self, task: Task) -> Sequence[Stage]:
        return [Stage(lr_scale=dict.fromkeys(LAYERS, self.settings.memory_lr_scale if task.index else 1))]

    def end_task(self, task: Task, work: TaskWork) -> None:
        if task.index == 0:
            self.kept |= {f"attribution.{name}": value for name, value in self.attribution(work).items()}
        elif self.settings.fusion:
            attribution = self.attribution(work)
            fused = work.compute_once(lambda: self._fused(attribution))
            for name in LAYERS:
                self.get_parameter(name).copy_(fused.pop(name))
                del self.kept[f"reference.{name}"]
            self.kept |= fused

    def remove_classes(self, labels: list[int]) -> None:
        by_head = self.kept["prototypes"].split([len(classes) for classes in self.heads.classes])
        for classes, prototypes in zip(self.heads.classes, by_head, strict=True):
            clear_rows(labels, classes, prototypes)

    def attribution(self, work: TaskWork) -> dict[str, Tensor]:
        """Each unit's mean activity (blocks, units) on the correctly predicted images, or on all if there is none."""
        sums = work.sum_over_task(self._activity)
        images = "correct" if sums["correct.count"] else "all"
        return {name: sums[f"{images}.{name}"] / sums[f"{images}.count"] for name in LAYERS}

    def report(self) -> Report:
        summaries = {name.removeprefix("summary."): value for name, value in self.kept.items() if "summary." in name}
        by_block = {name: value.tolist() for name, value in summaries.items()}
        metrics = {name.replace(".", "/"): value.mean().item() for name, value in summaries.items()}
        return Report(metrics, {"fusion": by_block} if by_block else {})

    def _composed(self, prototypes: Tensor) -> Tensor:
        old, settings = self.kept["prototypes"], self.settings
        old_rows = self.heads.rows()[0][: len(old)].cpu().double()
        stays = old.any(1)  # a removed class has no prototype
        return compose_rows(prototypes, old[stays], old_rows[stays], settings.cci_slice, settings.cci_temperature)

    def _activity(self, batch: Batch) -> dict[str, Tensor]:
        features, outputs = self.trace(batch)
        by_row = self.settings.correct_by == "row"
        logits = F.linear(features, *self.heads.rows()) if by_row else self.heads(features)
        correct = to_float64(logits.argmax(1) == batch.labels)
        sums = {}
        for images, counted in (("correct", correct), ("all", torch.ones_like(correct))):
            sums[f"{images}.count"] = counted.sum()
            sums |= {f"{images}.{name}": counted @ to_float64(F.relu(value)) for name, value in outputs.items()}
        return sums

    def _fused(self, attribution: dict[str, Tensor]) -> dict[str, Tensor]:
        """The new `keys` and `values`, and what changes in `kept`."""
        workings = _by_block({name: (self.get_parameter(name), attribution[name]) for name in LAYERS})
        references = _by_block(
            {name: (self.kept[f"reference.{name}"], self.kept[f"attribution.{name}"]) for name in LAYERS}
        )
        with ThreadPoolExecutor(min(torch.get_num_threads(), _MOST_BLOCKS_AT_ONCE)) as pool:
            blocks = list(pool.map(self._fused_block, workings, references))
        return {name: torch.stack([block[name] for block in blocks]) for name in blocks[0]}

    def _fused_block(self, working: Memory, reference: Memory) -> dict[str, Tensor]:
        results = {}
        if self.settings.alignment:
            working, plans = align(working, reference, outputs=self.settings.align_outputs)
            results = {f"summary.unmoved.{name}": plan.diagonal().mean() for name, plan in plans.items()}
        for name, new, old in zip(LAYERS, working, reference, strict=True):
            fused, share = fuse(new, old, self.settings)
            results[name] = fused.weight
            results[f"attribution.{name}"] = fused.attribution
            results[f"summary.lambda.{name}"] = share.mean()
        return results


class EvoPromptS(EvoPrompt):
    """The variant with shorter prompts."""

    Settings = EvoPromptSSettings


def _linear_weights(blocks: int, units: int, inputs: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(blocks, units, inputs).uniform_(-(inputs**-0.5), inputs**-0.5))


def _by_block(layers: dict[str, tuple[Tensor, Tensor]]) -> list[Memory]:
    """From each layer's (weights, attributions) for all blocks."""
    keys, values = (map(Layer, layers[name][0].detach().cpu().double(), layers[name][1]) for name in LAYERS)
    return list(map(Memory, keys, values))
