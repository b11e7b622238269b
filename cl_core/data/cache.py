"""The cache of downloads and indexes. Each entry is made once per machine, and again if it is found damaged."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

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
    draft = file.with_name(f".{file.name}.draft")
    draft.write_bytes(_checksum(file, content) + content)
    draft.replace(file)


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


def made_once(target: Path, make: Callable[[Path], object]) -> Path:
    """Make `target` unless it exists. `make` creates a file or folder at the path that it is given."""
    if not os.path.exists(target):  # noqa: PTH110 (pathlib raises for a folder that may not be entered)
        with locked(target):
            if not target.exists():
                _make_whole(target, make)
    return target


def sealed_folder(
    target: Path,
    make: Callable[[Path], object],
    summarise: Callable[[Path], str],
    adopt: Callable[[Path], bool] = lambda _: False,
) -> Path:
    """Like `made_once`, but make the folder again if `summarise` no longer gives what it gave when it was made.

    `adopt` says whether a folder without a seal may stay, for those that would take a download to make again.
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
                    _make_whole(target, make)
                write_entry(target / _SEAL, seal())
    return target


def _checksum(file: Path, content: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(file.name) + content).digest()


def _make_whole(target: Path, make: Callable[[Path], object]) -> None:
    draft, damaged = (target.with_name(f".{target.name}.{ending}") for ending in ("draft", "damaged"))
    try:
        _remove(draft, damaged)
        make(draft)
        if target.exists():
            target.rename(damaged)
        draft.rename(target)
    finally:
        _remove(draft, damaged)


def _remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
