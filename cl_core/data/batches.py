"""Reads batches of a scenario's images onto the device."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from cl_core.data.batch_transforms import jittered
from cl_core.data.loader import Loader, Request
from cl_core.data.scenario import Scenario
from cl_core.data.settings import Channels
from cl_core.data.transforms import Transform
from cl_core.seeding import derive_seed, random_for
from cl_core.transfers import upload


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
    contents: tuple[int, ...] = ()
    """For unaugmented images of the table, a checksum of each one's pixels. It seeds what must not depend on order."""

    def __len__(self) -> int:
        return len(self.images)

    def split(self, size: int) -> list[Self]:
        parts = (slice(start, start + size) for start in range(0, len(self), size))
        return [
            type(self)(self.images[p], self.labels[p], self.seeds[p], None, self.rows[p], self.contents[p])
            for p in parts
        ]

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
        return upload(torch.from_numpy(draws), self.images.device)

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
        return upload(torch.from_numpy(np.stack(draws)).to(self.images.dtype), self.images.device)


class BatchReader:
    def __init__(
        self,
        scenario: Scenario,
        transform: Transform,
        mean_and_std: tuple[Channels, Channels],
        device: torch.device,
        dtype: torch.dtype,
        processes: int,
    ) -> None:
        self._transform, self._device = transform, device
        self._labels = torch.from_numpy(scenario.labels)
        self._mean, self._std = (torch.tensor(v, dtype=dtype, device=device).view(3, 1, 1) for v in mean_and_std)
        self._loader = Loader(scenario.table.images, transform, processes, pin_memory=device.type == "cuda")

    def read(self, requests: Iterable[Request]) -> Iterator[Batch]:
        """A batch for each request. Loader processes work ahead, so ask for all that is known to come."""
        for request, pieces in self._loader.load(requests):
            pixels = torch.cat([upload(piece, self._device) for piece in pieces])
            images = self._transform.finish(pixels.to(self._mean.dtype), request.seeds)
            labels = upload(self._labels[list(request.rows)], self._device)
            contents = (
                () if request.seeds else tuple(zlib.crc32(image.tobytes()) for p in pieces for image in p.numpy())
            )
            yield Batch(self._normalized(images), labels, request.seeds, rows=request.rows, contents=contents)

    def jittered_copy(self, batch: Batch, number: int) -> Batch:
        """Each image's copy of that number, which its contents alone decide."""
        seeds = [derive_seed(contents, number) for contents in batch.contents]
        return replace(batch, images=self._normalized(jittered(255 * (batch.images * self._std + self._mean), seeds)))

    def _normalized(self, images: Tensor) -> Tensor:
        return (images / 255 - self._mean) / self._std
