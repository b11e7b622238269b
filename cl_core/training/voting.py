"""Lets a method decide something from a whole training batch, however workers and micro-batches divide it."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from cl_core.data.batches import Batch
from cl_core.methods.contract import Method
from cl_core.training.collectives import Collectives
from cl_core.training.sharding import Shard


@runtime_checkable
class Voting(Protocol):
    def vote_on_batch(self, parts: Sequence[Batch], total: Callable[[Tensor], Tensor]) -> None:
        """Called before each step with this worker's micro-batches. `total` sums a tensor over the workers."""


@torch.no_grad()
def hold_vote(method: Method, shard: Shard, collectives: Collectives, micro_batch_size: int) -> None:
    if isinstance(method, Voting):
        with method.backbone.using_tf32(False):
            method.vote_on_batch(
                shard.batch.split(micro_batch_size), lambda own: collectives.sum([own * shard.counts])[0]
            )
