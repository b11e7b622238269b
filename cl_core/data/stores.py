"""Where encoded images lie on disk. None is held in memory."""

import hashlib
import io
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
from PIL import Image

from cl_core.data.cache import stamp
from cl_core.data.decoding import Unreadable, decode
from cl_core.errors import InputError


@dataclass(frozen=True)
class EncodedStore(ABC):
    folder: Path

    @abstractmethod
    def stream(self, row: int) -> BinaryIO:
        """The image's file. Raises `Unreadable`."""

    @abstractmethod
    def where(self, row: int) -> str:
        """How a user finds it."""

    @abstractmethod
    def stamps(self) -> np.ndarray:
        """Per row, a number that stays the same only while the image does. No image is read for it."""

    def open(self, row: int) -> Image.Image:
        try:
            with self.stream(row) as file:
                return decode(file)
        except Unreadable as reason:
            raise InputError(f"{self.where(row)} can no longer be read: {reason}. Restore it, then resume.") from None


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
        return np.fromiter(map(self._stamp, range(len(self.paths))), np.uint64, len(self.paths))

    def _stamp(self, row: int) -> int:
        try:
            return int.from_bytes(hashlib.blake2b(ascii(stamp(self.where(row))).encode(), digest_size=8).digest())
        except (OSError, ValueError):
            return 0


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
        return np.arange(len(self.offsets) - 1, dtype=np.uint64)  # the folder is named after its contents
