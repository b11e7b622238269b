"""The folder in which a machine keeps downloads and indexes, each made once however many processes ask."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from cl_core.errors import InputError


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "perennial")
    return Path(os.environ.get("PERENNIAL_CACHE") or default).expanduser().absolute()


def cache_key(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def stamp(path: str | Path) -> tuple[str, int, int, int]:
    """Changes whenever the file is written, even if its size and modification time are kept."""
    status = os.stat(path)  # noqa: PTH116 (called for every image, and a Path costs more than the call)
    return os.fspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def locked(target: Path) -> Iterator[None]:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_name(f".{target.name}.lock")):
            yield
    except OSError as error:
        raise InputError(
            f"{target} could not be written: {error}. Set PERENNIAL_CACHE to a writable folder with enough room."
        ) from None


def made_once(target: Path, make: Callable[[Path], object]) -> Path:
    """`make` creates a file or folder at the path that it is given, which becomes `target` once it is whole."""
    if not os.path.exists(target):  # noqa: PTH110 (pathlib raises for a folder that may not be entered)
        with locked(target):
            if not target.exists():
                draft = target.with_name(f".{target.name}.draft")
                _remove(draft)
                try:
                    make(draft)
                    draft.rename(target)
                finally:
                    _remove(draft)
    return target


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
