"""Reads batches of a scenario's images onto the device."""

import os
import signal
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from cl_core.data.scenario import Scenario
from cl_core.data.table import ImageStore
from cl_core.data.transforms import Channels, Transform
from cl_core.errors import InputError
from cl_core.seeding import random_for


@dataclass(frozen=True)
class Batch:
    images: Tensor
    """(n, 3, size, size), normalised."""
    labels: Tensor
    """(n,), numbered in order of arrival."""
    seeds: tuple[int, ...] = ()
    """In training, one per image and epoch. It does not depend on the batch or worker that the image is in."""
    memory: dict[str, Tensor] | None = None
    """Held-out batches come again after every task, each with the same dictionary."""
    rows: tuple[int, ...] = ()
    """The images' rows in the image table, as in `Task.rows`. Empty for images from outside it."""

    def __len__(self) -> int:
        return len(self.images)

    def split(self, size: int) -> list[Self]:
        parts = (slice(start, start + size) for start in range(0, len(self), size))
        return [type(self)(self.images[p], self.labels[p], self.seeds[p], rows=self.rows[p]) for p in parts]

    def noise(self, *shape: int, key: str = "noise") -> Tensor:
        """Standard normal values (n, *shape), decided by each image's seed and the key."""
        return self._stacked([random.standard_normal(shape) for random in self._generators(key)])

    def uniform(self, *shape: int, key: str = "uniform") -> Tensor:
        """The same, uniform in [0, 1)."""
        return self._stacked([random.random(shape, dtype=np.float32) for random in self._generators(key)])

    def dropout(self, x: Tensor, p: float, key: str) -> Tensor:
        """Dropout on x (n, ...), with each image's mask decided by its seed and the key. It acts in training only."""
        if not (self.seeds and p):
            return x
        return x * (self.uniform(*x.shape[1:], key=key) >= p) * (1 / (1 - p) if p < 1 else 0)

    def choose(self, count: int, among: int) -> Tensor:
        """(n, count) distinct numbers below `among`, decided by each image's seed."""
        draws = np.stack([random_for(seed, "choice").permutation(among)[:count] for seed in self.seeds])
        return torch.from_numpy(draws).to(self.images.device)

    def remembered(self, name: str, compute: Callable[[], Tensor]) -> Tensor:
        """For a value that no training can change, such as the frozen backbone's own features."""
        if self.memory is None:
            return compute()
        if name not in self.memory:
            self.memory[name] = compute().clone()
        return self.memory[name]

    def _generators(self, key: str) -> list[np.random.Generator]:
        return [random_for(seed, key) for seed in self.seeds or self.rows or range(len(self))]

    def _stacked(self, draws: list[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(draws)).to(self.images.dtype).to(self.images.device)


@dataclass(frozen=True)
class Request:
    rows: tuple[int, ...]
    seeds: tuple[int, ...] = ()
    """One per row asks for augmented views, and none for evaluation views."""


@dataclass(frozen=True)
class _Decoder(Dataset[Tensor | InputError]):
    store: ImageStore
    transform: Transform

    def __getitem__(self, request: Request) -> Tensor | InputError:
        seeds = request.seeds or (None,) * len(request.rows)
        pairs = zip(request.rows, seeds, strict=True)
        try:
            return torch.stack([self.transform(self.store.open(row), seed) for row, seed in pairs])
        except InputError as error:  # raised in a loader process, it would arrive with a traceback in its message
            return error


class BatchReader:
    """One set of loader processes serves the whole sequence, since each takes seconds to spawn."""

    def __init__(
        self,
        scenario: Scenario,
        transform: Transform,
        mean_and_std: tuple[Channels, Channels],
        device: torch.device,
        dtype: torch.dtype,
        processes: int,
    ) -> None:
        self._transform = transform
        self._labels = torch.from_numpy(scenario.labels)
        self._mean, self._std = (torch.tensor(v, dtype=dtype, device=device).view(3, 1, 1) for v in mean_and_std)
        self._requests: list[Request] = []
        self._loader = DataLoader(
            _Decoder(scenario.table.images, transform),
            batch_size=None,
            sampler=self._requests,
            num_workers=processes,
            # Forking a process that runs Ray's or CUDA's threads is unsafe, and macOS spawns anyway.
            multiprocessing_context="spawn" if processes else None,
            persistent_workers=processes > 0,
            worker_init_fn=_start_loader_process,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),
        )

    def read(self, requests: Iterable[Request]) -> Iterator[Batch]:
        self._requests[:] = requests
        for request, pixels in zip(self._requests, self._loader, strict=True):
            if isinstance(pixels, InputError):
                raise pixels
            images = pixels.to(self._mean.device, non_blocking=True).to(self._mean.dtype)
            images = self._transform.finish(images, request.seeds)
            labels = self._labels[list(request.rows)].to(self._mean.device)
            yield Batch((images / 255 - self._mean) / self._std, labels, request.seeds, rows=request.rows)


def _start_loader_process(index: int) -> None:
    _leave_signals_to_the_trainer(index)
    # Batches pass through a socket in this folder. If its path is too long, as under Slurm, loading hangs.
    if os.name == "posix" and len(os.fsencode(tempfile.gettempdir())) > 70:
        tempfile.tempdir = "/tmp"


def _leave_signals_to_the_trainer(_: int) -> None:
    """Ctrl-C reaches every process of the terminal, and the trainer still needs its next batch to stop cleanly."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
