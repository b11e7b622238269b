"""Divides a task's images into batches, and each batch among the workers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cl_core.data.batches import Batch, BatchReader, Request
from cl_core.data.scenario import Task
from cl_core.errors import Diverged
from cl_core.precision import to_float64
from cl_core.seeding import derive_seed, random_for
from cl_core.training.collectives import Collectives


@dataclass(frozen=True)
class Shard:
    """One worker's part of a batch."""

    batch: Batch
    total: int
    """Images in the whole batch."""
    counts: bool = True
    """False for a worker left with no image. It runs a stand-in to learn the shapes, and contributes zeros."""


@dataclass(frozen=True)
class ShardedImages:
    reader: BatchReader
    collectives: Collectives

    def epoch(self, task: Task, seed: int, epoch: int, batch_size: int, skip: int = 0) -> Iterator[Shard]:
        """The shards of one shuffled, augmented epoch of the task, after its first `skip` batches."""
        rows = task.rows["train"]
        order = random_for(seed, "order", task.index, epoch).permutation(len(rows))
        batches = [order[start : start + batch_size] for start in range(skip * batch_size, len(rows), batch_size)]
        shares = [positions[self.collectives.share(len(positions))].tolist() for positions in batches]
        requests = [
            Request(tuple(rows[positions].tolist()), tuple(derive_seed(seed, task.index, epoch, p) for p in positions))
            for positions in (share or [0] for share in shares)
        ]
        for batch, whole, share in zip(self.reader.read(requests), batches, shares, strict=True):
            yield Shard(batch, len(whole), counts=bool(share))

    @torch.no_grad()
    def sum_over(
        self,
        rows: np.ndarray,
        measure: Callable[[Batch], dict[str, Tensor]],
        batch_size: int,
        memories: Mapping[int, dict[str, Tensor]] | None = None,
        seed: int | None = None,
    ) -> dict[str, Tensor]:
        """Sum `measure` over the images, each exactly once: float64, on the CPU.

        `memories` gives each batch, by its number, its `memory`. A `seed` asks for augmented views.
        """
        share = len(rows[self.collectives.share(len(rows))])
        sums: dict[str, Tensor] = {}
        for number, batch in enumerate(self._own_batches(rows, batch_size, seed)):
            for name, value in measure(batch if memories is None else replace(batch, memory=memories[number])).items():
                sums[name] = sums[name].add_(to_float64(value)) if name in sums else to_float64(value).clone()
        totals = self.collectives.sum([value if share else torch.zeros_like(value) for value in sums.values()])
        if not all(total.isfinite().all() for total in totals):
            raise Diverged("the model's outputs are not finite")
        return {name: total.cpu() for name, total in zip(sums, totals, strict=True)}

    @torch.no_grad()
    def collect(
        self, rows: np.ndarray, measure: Callable[[Batch], dict[str, Tensor]], batch_size: int
    ) -> dict[str, Tensor]:
        """`measure`'s per-image values for all the rows, in their order, on the CPU."""
        share = self.collectives.share(len(rows))
        parts = [measure(batch) for batch in self._own_batches(rows, batch_size)]
        collected = {}
        for name in parts[0]:
            own = torch.cat([part[name].cpu() for part in parts])
            values = own.new_zeros(len(rows), *own.shape[1:])
            values[share] = own[: share.stop - share.start]
            (collected[name],) = self.collectives.sum([values])
        return collected

    def _own_batches(self, rows: np.ndarray, batch_size: int, seed: int | None = None) -> Iterator[Batch]:
        """This worker's share of the rows, or a stand-in if it has none."""
        mine = rows[self.collectives.share(len(rows))].tolist() or rows[:1].tolist()
        batches = (tuple(mine[start : start + batch_size]) for start in range(0, len(mine), batch_size))
        return self.reader.read(
            [Request(part, () if seed is None else tuple(derive_seed(seed, row) for row in part)) for part in batches]
        )
