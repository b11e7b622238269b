"""One training step, the same however its batch is divided among workers and micro-batches."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

import psutil
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cl_core.data.batches import Batch
from cl_core.errors import InputError
from cl_core.methods.contract import Method
from cl_core.models.backbone import Backbone
from cl_core.training.collectives import Collectives
from cl_core.training.draws import draws_for, next_seed
from cl_core.training.settings import TrainSettings
from cl_core.training.sharding import Shard
from cl_core.training.state import part_of
from cl_core.training.voting import hold_vote
from cl_core.transfers import upload

_LOSS = "Output.losses"


class TrainingStep:
    def __init__(
        self, method: Method, collectives: Collectives, micro_batch_size: int, drop_patches: float = 0.0
    ) -> None:
        self.method = method
        self.collectives = collectives
        self.micro_batch_size = micro_batch_size
        self.drop_patches = drop_patches
        self.warnings: set[str] = set()
        """What makes the method's result depend on how a batch is divided."""

    def __call__(self, shard: Shard, optimizer: "TaskOptimizer", learning_rate: float) -> dict[str, Tensor]:
        """Take one step, and return the parts of the loss. They stay on the device."""
        losses = self.compute(shard, optimizer.parameters)
        optimizer.update(learning_rate)
        return losses

    def compute(self, shard: Shard, parameters: list[nn.Parameter]) -> dict[str, Tensor]:
        """Set the whole batch's gradient on every worker. It is None for a parameter that the loss does not reach."""
        seed, workers = next_seed(), self.collectives.size
        hold_vote(self.method, shard, self.collectives, self.micro_batch_size)
        totals: dict[str, Tensor] = {}
        while True:
            try:
                self.method.zero_grad()
                own = self._forward(shard, seed, parameters)
                if not totals:  # they outlive a retry, so that each worker all-reduces exactly once
                    totals = dict(zip(own, self.collectives.sum([term.detach() for term in own.values()]), strict=True))
                # The value is the whole batch's sum and the gradient is this worker's part of it. That part is scaled
                # by the worker count because gradients are then averaged, which counts a term of the weights once.
                terms = {name: totals[name] + workers * (term - term.detach()) for name, term in own.items()}
                losses = self._loss(terms, shard.total)
                self._backward([torch.stack(list(losses.values())).sum()], None, parameters)
                break
            except torch.OutOfMemoryError:
                if min(self.micro_batch_size, len(shard.batch)) == 1:
                    raise
                self.micro_batch_size = math.ceil(min(self.micro_batch_size, len(shard.batch)) / 2)
        if workers > 1 and parameters:
            self._average_gradients(parameters, shard.counts)
        return {name: part.detach() for name, part in losses.items()}

    def _loss(self, totals: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        """The method's `loss` of its terms, and the means of its `Output.losses`."""
        terms = {name: total for name, total in totals.items() if not name.startswith(f"{_LOSS}.")}
        parts = dict(self.method.loss(terms, count))
        for name, total in part_of(totals, _LOSS).items():
            parts[name] = parts[name] + total / count if name in parts else total / count
        return parts

    def _forward(self, shard: Shard, seed: int, parameters: list[nn.Parameter]) -> dict[str, Tensor]:
        """The per-image terms, summed over this worker's images."""
        chunks = shard.batch.split(self.micro_batch_size)
        is_divided = len(chunks) > 1 or self.collectives.size > 1
        buffers = self._buffer_versions() if is_divided else {}
        if len(chunks) == 1:
            sums = [self._forward_chunk(shard.batch, seed)]
        elif getattr(self.method.loss, "is_linear", False):
            sums = [self._accumulate(self._forward_chunk(chunk, seed), shard, parameters) for chunk in chunks]
        else:
            # One graph, so that a loss that is not linear in the batch sees all of it. The backward pass starts with
            # the chunk that ran last, so that one can hold its activations.
            later = [checkpoint(self._forward_chunk, chunk, seed, use_reentrant=False) for chunk in chunks[1:]]
            sums = [self._forward_chunk(chunks[0], seed), *later]
        if buffers and (changed := [name for name, now in self._buffer_versions().items() if now != buffers.get(name)]):
            self.warnings.add(
                f"`forward` changes the buffer {changed[0]}, and sees only a part of each batch, so the result depends "
                "on workers and train.micro_batch_size. Return a term, and update the buffer in `loss`."
            )
        names = dict.fromkeys(name for chunk in sums for name in chunk)
        return {name: torch.stack([s[name] for s in sums if name in s]).sum(0) * shard.counts for name in names}

    def _accumulate(self, sums: dict[str, Tensor], shard: Shard, parameters: list[nn.Parameter]) -> dict[str, Tensor]:
        """Add a chunk's gradient at once, which a linear loss allows. Returns its sums, without their graph."""
        leaves = {name: term.detach().requires_grad_(term.requires_grad) for name, term in sums.items()}
        loss = torch.stack(list(self._loss(leaves, shard.total).values())).sum()
        if varying := [leaf for leaf in leaves.values() if leaf.requires_grad and loss.requires_grad]:
            (loss * (self.collectives.size * shard.counts)).backward(inputs=varying)
        weights = {name: leaf.grad for name, leaf in leaves.items() if leaf.grad is not None}
        self._backward([sums[name] for name in weights], list(weights.values()), parameters)
        return {name: term.detach() for name, term in sums.items()}

    def _backward(self, outputs: list[Tensor], weights: list[Tensor] | None, parameters: list[nn.Parameter]) -> None:
        if parameters and any(output.requires_grad for output in outputs):
            with self.method.backbone.using_tf32(True):
                torch.autograd.backward(outputs, weights, inputs=parameters)

    def _buffer_versions(self) -> dict[str, tuple[int, int]]:
        return {name: (id(buffer), buffer._version) for name, buffer in self.method.named_buffers()}

    def _forward_chunk(self, batch: Batch, seed: int) -> dict[str, Tensor]:
        method, patches = self.method, self.method.backbone.patches
        kept = batch.choose(math.ceil((1 - self.drop_patches) * patches), patches) if self.drop_patches else None
        # The backward pass may run this again, and routing must round then as it did at first.
        with draws_for(batch, seed), method.backbone.using_tf32(False), ExitStack() as dropping:
            for model in (method, method.previous) if method.keeps_previous and method.previous else (method,):
                dropping.enter_context(model.backbone.keeping(kept))
            output = method(batch)
            terms = {"cross_entropy": method.cross_entropy(output.features, batch.labels), **output.terms}
            terms |= {f"{_LOSS}.{name}": loss for name, loss in output.losses.items()}
        for name in (name for name, term in terms.items() if term.shape[:1] != (len(batch),)):
            self.warnings.add(
                f"The term {name} has no row per image, so a mean or a penalty would be counted once for each worker "
                "and micro-batch. Return it per image, or add it in `loss`."
            )
        return {name: term.sum(0) for name, term in terms.items()}

    def _average_gradients(self, parameters: list[nn.Parameter], has_images: bool) -> None:
        reached = [has_images and parameter.grad is not None for parameter in parameters]
        own = [torch.zeros_like(parameter) if parameter.grad is None else parameter.grad for parameter in parameters]
        flags = upload(torch.tensor(reached, dtype=own[0].dtype), own[0].device)
        *gradients, counts = self.collectives.sum([*own, flags])
        anywhere = reached if all(reached) else counts.tolist()  # reading the counts waits for the device
        for parameter, gradient, used in zip(parameters, gradients, anywhere, strict=True):
            parameter.grad = gradient.div_(self.collectives.size) if used else None


class TaskOptimizer:
    """One stage's optimiser, with a parameter group for each learning-rate scale and its state as named tensors."""

    def __init__(self, method: Method, settings: TrainSettings, lr_scale: Mapping[str, float] | None = None) -> None:
        groups: dict[float, dict[str, nn.Parameter]] = defaultdict(dict)
        for name, scale in scales_by_name(method, lr_scale or {}).items():
            groups[scale][name] = method.get_parameter(name)
        self.names = [name for group in groups.values() for name in group]
        self.parameters = [parameter for group in groups.values() for parameter in group.values()]
        self.method, self.settings = method, settings
        kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[settings.optimizer]
        self.optimizer = kind(
            [{"params": list(group.values()), "scale": scale} for scale, group in groups.items()] or [{"params": []}],
            lr=settings.lr,
            weight_decay=settings.weight_decay,
            fused=any(parameter.is_cuda for parameter in self.parameters),
            **({"momentum": settings.momentum} if settings.optimizer == "sgd" else {}),
        )

    @torch.no_grad()
    def update(self, learning_rate: float) -> None:
        """Clip the gradients, and step within the method's constraint."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate * group.get("scale", 0)
        if self.settings.clip_norm:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.settings.clip_norm)
        with self.method.constrain_step():
            self.optimizer.step()

    def state_dict(self) -> dict[str, Tensor]:
        state = self.optimizer.state_dict()["state"]
        return {f"{self.names[index]}.{key}": value for index in state for key, value in state[index].items()}

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        for name, value in tensors.items():
            parameter, _, key = name.rpartition(".")
            state.setdefault(self.names.index(parameter), {})[key] = value.clone()
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})


def scales_by_name(method: Method, lr_scale: Mapping[str, float]) -> dict[str, float]:
    """The parameters that train under a stage's `lr_scale`, each with the scale of its longest prefix."""
    parameters = dict(method.named_parameters())
    if unknown := [prefix for prefix in lr_scale if not any(_starts(name, prefix) for name in parameters)]:
        roots = ", ".join(dict.fromkeys(name.partition(".")[0] for name in parameters))
        raise InputError(
            f"A stage of {method.settings.name} scales the learning rate of {unknown[0]!r}, but no parameter's name "
            f"starts so. They start with {roots}."
        )
    by_prefix = {"": 1.0, **lr_scale}
    return {
        name: scale
        for name, parameter in parameters.items()
        if parameter.requires_grad and (scale := by_prefix[max(filter(partial(_starts, name), by_prefix), key=len)])
    }


def _starts(name: str, prefix: str) -> bool:
    """A number matches whole: `blocks.1` is no start of `blocks.10`."""
    return bool(re.match(re.escape(prefix) + r"(?!(?<=\d)\d)", name))


def images_that_fit(backbone: Backbone, device: torch.device, sharing: int) -> int:
    """A rough count of the images whose activations fill half of a worker's part of the device's memory.

    It reads total memory and not free memory, so that a resumed run splits its batches as before.
    """
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
    else:
        memory = psutil.virtual_memory().total
    number_bytes = 2 if backbone.bf16 else next(backbone.parameters()).element_size()
    per_image = 16 * backbone.depth * backbone.patches * backbone.width * number_bytes
    return max(1, memory // sharing // 2 // per_image)
