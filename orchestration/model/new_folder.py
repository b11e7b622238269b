"""A folder that the user names for output. It appears whole or not at all, and replaces nothing."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cl_core.errors import InputError


@contextmanager
def new_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    target = Path(path).expanduser().resolve()
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise InputError(f"{path} exists already. Name a new or empty folder.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=target.parent, prefix=".perennial-")
    except OSError as error:
        raise InputError(f"{path} cannot be created: {error.strerror}.") from None
    with scratch:
        (draft := Path(scratch.name, "draft")).mkdir()
        yield draft
        draft.replace(target)
