"""Opens encoded images by row, from their own files or from one packed file. None is held in memory."""

import hashlib
import io
import os
import stat
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
from PIL import Image

from cl_core.data.cache import cache_folder, digest_of, sealed_folder, stamp
from cl_core.data.decoding import Unreadable, decode
from cl_core.data.pixel_ranges import PixelRanges
from cl_core.data.table import ImageStore
from cl_core.errors import InputError


def checksum_of(file: BinaryIO) -> int:
    """The first 8 bytes of an image file's SHA-256."""
    file.seek(0)
    digest = hashlib.sha256()
    while block := file.read(1 << 16):
        digest.update(block)
    return int.from_bytes(digest.digest()[:8])


@dataclass(frozen=True)
class EncodedStore(ABC):
    folder: Path
    checksums: np.ndarray | None = field(default=None, kw_only=True)
    """Per row, what went into the fingerprint. `open` refuses an image that no longer has it."""
    pixel_ranges: PixelRanges = field(default=None, kw_only=True)

    @abstractmethod
    def stream(self, row: int) -> BinaryIO:
        """Open the image's file. Raises `Unreadable`."""

    @abstractmethod
    def where(self, row: int) -> str:
        """The image's path or row, for messages."""

    @abstractmethod
    def stamps(self) -> np.ndarray:
        """Per row, a number that stays the same only while the image does. No image is read for it."""

    def open(self, row: int) -> Image.Image:
        try:
            with self.stream(row) as file:
                image = decode(file, self.pixel_ranges)
                if self.checksums is not None and checksum_of(file) != self.checksums[row]:
                    raise Unreadable("it has changed since the run started")
                return image
        except (Unreadable, OSError) as reason:
            raise InputError(self._describe_loss(row, reason)) from None

    def _describe_loss(self, row: int, reason: Exception) -> str:
        return f"{self.where(row)} can no longer be read: {reason}. Restore it, then resume."


@dataclass(frozen=True)
class FileStore(EncodedStore):
    """A file for each image."""

    paths: Sequence[str]
    """Within the folder, or absolute."""

    def where(self, row: int) -> str:
        path = self.paths[row]
        return path if path.startswith("/") else f"{self.folder}/{path}"

    def stream(self, row: int) -> BinaryIO:
        path = Path(self.where(row))
        try:
            if not stat.S_ISREG(path.stat().st_mode):  # reading a pipe would never end
                raise Unreadable("it is not a file")
            return path.open("rb")
        except (FileNotFoundError, ValueError):
            raise Unreadable("it does not exist") from None
        except OSError as error:
            raise Unreadable(f"it cannot be opened ({error.strerror})") from None

    def stamps(self) -> np.ndarray:
        real_path = cache(os.path.realpath)  # workers may reach the same folder through other links

        def of_row(row: int) -> int:
            folder, _, name = self.where(row).rpartition("/")
            try:
                return _stamp_number(f"{real_path(folder + '/')}/{name}")
            except (OSError, ValueError):
                return 0

        return np.fromiter(map(of_row, range(len(self.paths))), np.uint64, len(self.paths))


@dataclass(frozen=True)
class PackedStore(EncodedStore):
    """Images end to end in one file of the cache, for sources that cannot give a single image cheaply."""

    offsets: np.ndarray
    parts: Sequence[tuple[str, int]]
    """The files that the images came from, each with its number of rows."""

    @staticmethod
    def pack(folder: Path, images: Iterable[bytes]) -> None:
        with (folder / "images.bin").open("wb") as file:
            np.save(folder / "offsets.npy", np.cumsum([0, *map(file.write, images)]))

    @classmethod
    def at(cls, folder: Path, parts: Sequence[tuple[str, int]]) -> Self:
        return cls(folder, np.load(folder / "offsets.npy"), parts)

    def where(self, row: int) -> str:
        for origin, rows in self.parts:
            if row < rows:
                return f"row {row + 1} of {origin}"
            row -= rows
        raise IndexError(row)

    def stream(self, row: int) -> BinaryIO:
        try:
            with (self.folder / "images.bin").open("rb", buffering=0) as file:
                file.seek(self.offsets[row])
                return io.BytesIO(file.read(self.offsets[row + 1] - self.offsets[row]))
        except OSError as error:
            raise Unreadable(f"its copy in {self.folder} cannot be opened ({error.strerror})") from None

    def stamps(self) -> np.ndarray:
        return np.arange(len(self.offsets) - 1, dtype=np.uint64) ^ np.uint64(_stamp_number(self.folder / "images.bin"))

    def _describe_loss(self, row: int, reason: Exception) -> str:
        return f"The cache's copy of {self.where(row)} is damaged or gone. Delete {self.folder}, then resume."


@dataclass(frozen=True)
class JoinedStore:
    """Several stores, one after another."""

    stores: Sequence[ImageStore]
    starts: Sequence[int]
    """Each one's first row."""
    digests: np.ndarray
    """(rows, 2), as `image_digests` gives them for each source alone."""

    def open(self, row: int) -> Image.Image:
        number = bisect_right(self.starts, row) - 1
        return self.stores[number].open(row - self.starts[number])

    def where(self, row: int) -> str:
        number = bisect_right(self.starts, row) - 1
        return self.stores[number].where(row - self.starts[number])


def packed_folder(key: str, pack: Callable[[Path], object], adopt: Callable[[Path], bool] = lambda _: False) -> Path:
    """The cache's folder for a `PackedStore`, which `pack` makes if it is missing or any byte of it has changed."""
    return sealed_folder(
        cache_folder() / "packed" / key, pack, lambda folder: digest_of(sorted(folder.glob("[!.]*"))), adopt
    )


def _stamp_number(path: str | Path) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(stamp(path)).encode(), digest_size=8).digest())
