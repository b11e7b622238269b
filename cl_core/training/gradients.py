"""The gradient of one whole batch, however it is divided among workers and micro-batches."""

import math

import psutil
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cl_core.data.batches import Batch
from cl_core.methods.contract import Method
from cl_core.models.backbone import Backbone
from cl_core.training.collectives import Collectives
from cl_core.training.sharding import Shard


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


class BatchGradient:
    def __init__(
        self, method: Method, collectives: Collectives, micro_batch_size: int, drop_patches: float = 0.0
    ) -> None:
        self.method = method
        self.collectives = collectives
        self.micro_batch_size = micro_batch_size
        self.drop_patches = drop_patches

    def compute(self, shard: Shard, parameters: list[nn.Parameter]) -> dict[str, Tensor]:
        """Set the parameters' gradients, the same on every worker. The parts of the loss stay on the device."""
        totals: dict[str, Tensor] = {}
        while True:
            try:
                losses = self._backward(shard, totals)
                break
            except torch.OutOfMemoryError:
                if min(self.micro_batch_size, len(shard.batch)) == 1:
                    raise
                self.micro_batch_size = math.ceil(min(self.micro_batch_size, len(shard.batch)) / 2)
        own = [torch.zeros_like(parameter) if parameter.grad is None else parameter.grad for parameter in parameters]
        for parameter, gradient in zip(parameters, self.collectives.sum(own), strict=True):
            parameter.grad = gradient.div_(self.collectives.size)
        return losses

    def _backward(self, shard: Shard, totals: dict[str, Tensor]) -> dict[str, Tensor]:
        """`totals` outlives a retry after running out of memory, so that each worker all-reduces exactly once."""
        self.method.zero_grad()
        own = self._sums(shard)
        if not totals:
            totals |= zip(own, self.collectives.sum([value.detach() for value in own.values()]), strict=True)
        # The value is the whole batch's sum and the gradient is this worker's part of it. That part is scaled by
        # the worker count because gradients are then averaged, which counts a term of the weights alone once.
        size = self.collectives.size
        joined = {name: totals[name] + size * (value - value.detach()) for name, value in own.items()}
        parts = self.method.loss(joined, shard.total)
        torch.stack(list(parts.values())).sum().backward()
        return {name: part.detach() for name, part in parts.items()}

    def _sums(self, shard: Shard) -> dict[str, Tensor]:
        chunks = shard.batch.split(self.micro_batch_size)
        if len(chunks) == 1:
            sums = [self._chunk_sums(shard.batch)]
        else:
            # One graph, so that a loss that is not linear in the batch sees all of it.
            sums = [checkpoint(self._chunk_sums, chunk, use_reentrant=False) for chunk in chunks]
        return {name: torch.stack([chunk[name] for chunk in sums]).sum(0) * shard.counts for name in sums[0]}

    def _chunk_sums(self, batch: Batch) -> dict[str, Tensor]:
        backbone = self.method.backbone
        kept = math.ceil((1 - self.drop_patches) * backbone.patches)
        with backbone.keeping(batch.choose(kept, backbone.patches) if self.drop_patches else None):
            output = self.method(batch)
        terms = {"cross_entropy": self.method.cross_entropy(output.features, batch.labels), **output.terms}
        return {name: term.sum(0) for name, term in terms.items()}
