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
        scratch = tempfile.TemporaryDirectory(dir=target if target.exists() else target.parent, prefix=".perennial-")
    except OSError as error:
        raise InputError(f"{path} cannot be created: {error.strerror}.") from None
    with scratch:
        (draft := Path(scratch.name, "draft")).mkdir()
        yield draft
        if not target.exists():
            draft.replace(target)
            return
        # It may be the working folder or a mount point, so it stays. The description marks a whole model.
        for file in sorted(draft.iterdir(), key=lambda file: file.suffix == ".json"):
            file.replace(target / file.name)
