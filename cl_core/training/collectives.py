"""What workers do together. With one worker, none of it touches torch.distributed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

Result = TypeVar("Result")


@dataclass(frozen=True)
class Collectives:
    rank: int = 0
    size: int = 1

    @classmethod
    def of_process_group(cls) -> Self:
        return cls(dist.get_rank(), dist.get_world_size())

    def share(self, count: int) -> slice:
        """This worker's part of `count` items. Parts differ by at most one and are never padded."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def sum(self, tensors: list[Tensor]) -> list[Tensor]:
        """Sum tensors of one dtype over the workers, in a single all-reduce."""
        if self.size == 1:
            return tensors
        on_gpu = dist.get_backend() == "nccl"
        flat = torch.cat([(tensor.cuda() if on_gpu else tensor).reshape(-1) for tensor in tensors])
        dist.all_reduce(flat)
        parts = flat.split([tensor.numel() for tensor in tensors])
        return [part.view(like.shape).to(like.device) for part, like in zip(parts, tensors, strict=True)]

    def compute_once(self, compute: Callable[[], Result]) -> Result:
        """Run `compute` on the first worker and give its result to all."""
        result: list[Any] = [compute() if self.rank == 0 else None]
        if self.size > 1:
            dist.broadcast_object_list(result, src=0)
        return result[0]
