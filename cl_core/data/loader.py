"""Decodes batches of images ahead of their use, in processes or threads."""

import itertools
import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from cl_core.data.table import ImageStore
from cl_core.data.transforms import Transform
from cl_core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_START_METHOD = "spawn"
"""Forking a process that runs Ray's or CUDA's threads is unsafe."""
_SHARED_MEMORY = Path("/dev/shm")
_IMAGES_PER_PIECE = 32
_PIECES_AHEAD = 4
"""For each process."""
_LOADERS_PER_MACHINE = 8
"""Room is left for so many, since those of a machine's workers start together and each finds the memory free."""


@dataclass(frozen=True)
class Request:
    rows: tuple[int, ...]
    seeds: tuple[int, ...] = ()
    """One per row asks for augmented views, and none for evaluation views."""


class Loader:
    """One set of processes serves a whole sequence, since each takes seconds to spawn.

    They share each batch in pieces, so that even a pass of a single batch keeps them all busy.
    """

    def __init__(self, store: ImageStore, transform: Transform, processes: int, *, pin_memory: bool) -> None:
        self._processes, self._pieces = processes, _Pieces()
        ahead = processes * _PIECES_AHEAD * _IMAGES_PER_PIECE * 3 * transform.size**2
        self._decoder = _Decoder(store, transform, piped=processes > 0 and not _fits_shared_memory(ahead))
        self._loader = self._data_loader(pin_memory) if processes else None

    def load(self, requests: Iterable[Request]) -> Iterator[tuple[Request, list[Tensor]]]:
        """Each request with its uint8 pixels, in pieces. A new call ends the one before it."""
        if self._loader is None:
            yield from ((request, [_checked(self._decoder[request])]) for request in requests)
            return
        ahead, current = itertools.tee((request, self._divided(request)) for request in requests)
        self._pieces.coming = (piece for _, pieces in ahead for piece in pieces)
        decoded = iter(self._loader)
        for request, pieces in current:
            yield request, [_checked(next(decoded)) for _ in pieces]

    def _data_loader(self, pin_memory: bool) -> DataLoader[Any]:
        return DataLoader(
            self._decoder,
            batch_size=None,
            sampler=self._pieces,
            num_workers=self._processes,
            prefetch_factor=_PIECES_AHEAD,
            multiprocessing_context=_START_METHOD,
            persistent_workers=True,
            worker_init_fn=_start_loader_process,
            pin_memory=pin_memory,
            generator=torch.Generator(),
        )

    def _divided(self, request: Request) -> list[Request]:
        size = min(_IMAGES_PER_PIECE, max(_IMAGES_PER_PIECE // 4, -(-len(request.rows) // self._processes)))
        parts = (slice(start, start + size) for start in range(0, len(request.rows), size))
        return [Request(request.rows[part], request.seeds[part]) for part in parts]


def in_threads(decode: Callable[[Item], Result], batches: Iterable[list[Item]], threads: int) -> Iterator[list[Result]]:
    """Each batch decoded, while the next one already is. `decode` must draw no random numbers."""
    with ThreadPoolExecutor(max(1, threads)) as pool:
        started = ([pool.submit(decode, item) for item in batch] for batch in batches)
        for futures, _ in itertools.pairwise(itertools.chain(started, [[]])):
            yield [future.result() for future in futures]


class _Pieces(Sampler[Request]):
    coming: Iterator[Request]

    def __iter__(self) -> Iterator[Request]:
        return self.coming


@dataclass(frozen=True)
class _Piped:
    """Pixels that pass through a pipe and arrive as a tensor. A tensor itself would take shared memory."""

    pixels: np.ndarray

    def __reduce__(self) -> tuple[Any, ...]:
        return torch.from_numpy, (self.pixels,)


@dataclass(frozen=True)
class _Decoder(Dataset[Any]):
    store: ImageStore
    transform: Transform
    piped: bool

    def __getitem__(self, request: Request) -> Any:
        pairs = zip(request.rows, request.seeds or (None,) * len(request.rows), strict=True)
        try:
            pixels = torch.stack([self.transform(self.store.open(row), seed) for row, seed in pairs])
        except InputError as error:  # raised in a loader process, it would arrive with a traceback in its message
            return error
        return _Piped(pixels.numpy()) if self.piped else pixels


def _checked(pixels: Tensor | InputError) -> Tensor:
    if isinstance(pixels, InputError):
        raise pixels
    return pixels


def _fits_shared_memory(size: int) -> bool:
    """Docker gives a container 64 MB, and a loader process that runs out of it dies."""
    return not _SHARED_MEMORY.is_dir() or shutil.disk_usage(_SHARED_MEMORY).free > _LOADERS_PER_MACHINE * size


def _start_loader_process(_: int) -> None:
    # Ctrl-C reaches every process of the terminal, and the trainer still needs its next batch to stop cleanly.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Batches pass through a socket in this folder. If its path is too long, as under Slurm, loading hangs.
    if os.name == "posix" and len(os.fsencode(tempfile.gettempdir())) > 70:
        tempfile.tempdir = "/tmp"
