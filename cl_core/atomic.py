"""Makes a file or folder appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL = ".partial"


def draft_name() -> str:
    return f".{uuid.uuid4().hex}{PARTIAL}"


@contextmanager
def replacing(target: Path, *, durable: bool = False, has_lock: bool = False) -> Iterator[Path]:
    """Yield a path at which to make a file or folder. It takes the target's place if the block succeeds.

    A `durable` file survives a power cut. A writer that `has_lock` on the target removes what a killed one left.
    """
    draft = target.with_name(f".{target.name}.draft" if has_lock else draft_name())
    earlier = draft.with_name(f"{draft.name}.earlier")
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        _remove(draft, earlier)
        yield draft
        if durable:
            _sync(draft, os.O_RDWR)
        if draft.is_dir() and target.exists():  # a folder cannot be replaced, and must not be left half deleted
            target.rename(earlier)
        draft.replace(target)
    finally:
        _remove(draft, earlier)
    if durable:
        with suppress(OSError):  # Windows cannot open a folder, and some network file systems cannot sync one
            _sync(target.parent, os.O_RDONLY)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
