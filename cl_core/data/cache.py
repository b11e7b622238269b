"""The cache of downloads and indexes. Each entry is made once per machine, and again if it is found damaged."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from cl_core.atomic import replacing
from cl_core.errors import InputError

_SEAL = ".seal"


def cache_folder() -> Path:
    """The cache's real path, which is the same through whichever links a process's home leads to it."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "perennial")
    return Path(os.path.realpath(Path(os.environ.get("PERENNIAL_CACHE") or default).expanduser()))


def cache_key(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def stamp(path: str | Path) -> tuple[str, int, int, int]:
    """A value that changes whenever the file is written, even if its size and modification time are kept."""
    status = os.stat(path)  # noqa: PTH116 (called for every image, and a Path costs more than the call)
    return os.fspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """Keep other processes from writing an entry meanwhile, and explain a failure to write it."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{target.name}.lock")):
            yield
    except OSError as error:
        raise InputError(
            f"{target} could not be written: {error}. Set PERENNIAL_CACHE to a writable folder with enough room."
        ) from None


def write_entry(file: Path, content: bytes) -> None:
    """Write a small entry atomically, behind a checksum of its name and content. The caller holds the lock."""
    with replacing(file, has_lock=True) as draft:
        draft.write_bytes(_checksum(file, content) + content)


def read_entry(file: Path) -> bytes | None:
    """What `write_entry` wrote, or None if it is missing or damaged."""
    try:
        stored = file.read_bytes()
    except OSError:
        return None
    return stored[32:] if stored[:32] == _checksum(file, stored[32:]) else None


def digest_of(files: Sequence[Path]) -> str:
    """The SHA-256 of the files end to end. They are read again only after one has been written to."""
    entry = cache_folder() / "digests" / f"{cache_key(*(stamp(file.resolve()) for file in files))}.sha256"
    if known := read_entry(entry):
        return known.hex()
    with locked(entry):
        if known := read_entry(entry):
            return known.hex()
        digest = hashlib.sha256()
        for file in files:
            with file.open("rb") as stream:
                while block := stream.read(1 << 20):
                    digest.update(block)
        write_entry(entry, digest.digest())
    return digest.hexdigest()


def sealed_folder(
    target: Path,
    make: Callable[[Path], object],
    summarise: Callable[[Path], str],
    adopt: Callable[[Path], bool] = lambda _: False,
) -> Path:
    """Make a folder unless it exists and `summarise` still gives what it gave when the folder was made.

    `make` creates it at the path that it is given. `adopt` says whether a folder without a seal may stay, for those
    that would take a download to make again.
    """

    def seal() -> bytes:
        return cache_key(target.name, summarise(target)).encode()

    def is_intact() -> bool:
        try:
            return (stored := read_entry(target / _SEAL)) is not None and stored == seal()
        except OSError:
            return False

    if not is_intact():
        with locked(target):
            if not is_intact():
                if (target / _SEAL).exists() or not (target.is_dir() and adopt(target)):
                    with replacing(target, has_lock=True) as draft:
                        make(draft)
                write_entry(target / _SEAL, seal())
    return target


def _checksum(file: Path, content: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(file.name) + content).digest()
