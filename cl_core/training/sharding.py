"""Divides a task's images into batches, and each batch among the workers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from cl_core.data.batches import Batch, BatchReader, Request
from cl_core.data.scenario import Task
from cl_core.errors import Diverged
from cl_core.precision import to_float64
from cl_core.seeding import derive_seed, random_for
from cl_core.training.collectives import Collectives
from cl_core.training.settings import TrainSettings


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

    def steps(
        self, task: Task, seed: int, settings: TrainSettings, steps: range, replayed: Sequence[int] = ()
    ) -> Iterator[Shard]:
        """The shards of these steps of the task. They are one read, so the loader keeps ahead across epochs.

        Each batch is joined by as many of the `replayed` rows, or by all of them.
        """
        own = len(task.rows["train"])
        rows = np.concatenate([task.rows["train"], np.array(replayed, np.int64)])
        batch_size, per_epoch = settings.batch_size, settings.steps_per_epoch(own)

        @lru_cache(1)
        def order(epoch: int) -> np.ndarray:
            return np.arange(own) if task.online else random_for(seed, "order", task.index, epoch).permutation(own)

        def request(step: int) -> Request:
            epoch, number = divmod(step, per_epoch)
            batch = order(epoch)[number * batch_size :][:batch_size]
            if replayed:
                drawn = random_for(seed, "replay", task.index, step).permutation(len(replayed))[: len(batch)]
                batch = np.concatenate([batch, own + drawn])
            positions = self.share_of(batch).tolist() or [0]
            # A replayed image may come many times in an epoch, and is augmented anew each time.
            seeds = (
                derive_seed(seed, task.index, epoch if position < own else step, position) for position in positions
            )
            return Request(tuple(rows[positions].tolist()), tuple(seeds))

        for step, batch in zip(steps, self.reader.read(map(request, steps)), strict=True):
            new = min(batch_size, own - step % per_epoch * batch_size)
            total = new + min(new, len(replayed))
            yield Shard(batch, total, counts=len(self.share_of(np.arange(total))) > 0)

    def share_of(self, items: np.ndarray) -> np.ndarray:
        return items[self.collectives.share(len(items))]

    def in_batches(
        self, groups: Iterable[np.ndarray], batch_size: int, seeds: Mapping[int, int] | None = None
    ) -> Iterator[Batch]:
        """The groups of rows in one read. No batch spans two groups. `seeds`, by row, ask for augmented views."""
        parts = [tuple(rows[i : i + batch_size].tolist()) for rows in groups for i in range(0, len(rows), batch_size)]
        return self.reader.read([Request(part, tuple(seeds[row] for row in part) if seeds else ()) for part in parts])

    def totals(self, own: dict[str, Tensor]) -> dict[str, Tensor]:
        """This worker's sums added to the others', on the CPU."""
        totals = [total.cpu() for total in self.collectives.sum(list(own.values()))]
        if not all(total.isfinite().all() for total in totals):
            raise Diverged("the model's outputs are not finite")
        return dict(zip(own, totals, strict=True))

    @torch.no_grad()
    def sum_over(
        self,
        rows: np.ndarray,
        measure: Callable[[Batch], dict[str, Tensor]],
        batch_size: int,
        seed: int | None = None,
    ) -> dict[str, Tensor]:
        """Sum `measure` over the images, each exactly once: float64, on the CPU. A `seed` augments them."""
        share = len(self.share_of(rows))
        sums: dict[str, Tensor] = {}
        for batch in self._own_batches(rows, batch_size, seed):
            for name, value in measure(batch).items():
                sums[name] = sums[name].add_(to_float64(value)) if name in sums else to_float64(value).clone()
        return self.totals({name: value if share else torch.zeros_like(value) for name, value in sums.items()})

    @torch.no_grad()
    def collect(
        self, rows: np.ndarray, measure: Callable[[Batch], dict[str, Tensor]], batch_size: int, seed: int | None = None
    ) -> dict[str, Tensor]:
        """`measure`'s per-image values for all the rows, in their order, on the CPU. A `seed` augments them."""
        share = self.collectives.share(len(rows))
        parts = [measure(batch) for batch in self._own_batches(rows, batch_size, seed)]
        collected = {}
        for name in parts[0]:
            own = torch.cat([part[name].cpu() for part in parts])
            values = own.new_zeros(len(rows), *own.shape[1:])
            values[share] = own[: share.stop - share.start]
            (collected[name],) = self.collectives.sum([values])
        return collected

    def _own_batches(self, rows: np.ndarray, batch_size: int, seed: int | None = None) -> Iterator[Batch]:
        """This worker's share of the rows, or a stand-in if it has none."""
        mine = self.share_of(rows)
        # By place in the task, as in training: the same images have other rows when they are added to a model.
        seeds = None if seed is None else {row: derive_seed(seed, place) for place, row in enumerate(rows.tolist())}
        return self.in_batches([mine if len(mine) else rows[:1]], batch_size, seeds)
