"""Writes a command's output, so that it appears whole or not at all, and no two commands write the same one."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cl_core.errors import InputError
from orchestration.storage.folder import Folder
from orchestration.storage.record import EXPORTED_MODEL, holds_a_run

_SCRATCH = ".perennial-"
AnyPath = str | os.PathLike[str]


def output_path(path: AnyPath) -> Path:
    """The real path of an output. Refuses one that the system cannot look up, such as a link to itself."""
    try:
        real = Path(os.path.realpath(Path(path).expanduser()))
        existing = next(folder for folder in (real, *real.parents) if os.path.lexists(folder))
        for part in real.relative_to(existing).parts or (".",):  # a look-up ends at the first part that is missing
            with suppress(FileNotFoundError):
                (existing / part).stat()
    except (OSError, RuntimeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(f"{path} cannot be written: {reason}. Name another place.") from None
    return real


@contextmanager
def new_folder(path: AnyPath, apart_from: Iterable[AnyPath] = ()) -> Iterator[Folder]:
    """Yield a draft of an output folder, which replaces nothing, and lies in none of the inputs."""
    target = output_path(path)
    for folder in apart_from:
        if output_path(folder) in target.parents and output_path(folder).is_dir():
            raise InputError(f"{path} lies within {folder}, which is to stay as it is. Name a folder outside it.")
    taken = InputError(f"{path} exists already. Name a new or empty folder.")

    def require_free() -> None:
        if target.exists() and (not target.is_dir() or any(file != scratch for file in target.iterdir())):
            raise taken

    # An existing folder may be the working folder or a mount point, so it is filled and not replaced.
    scratch = target / f"{_SCRATCH}draft"
    with _explained(path):
        if target.name == EXPORTED_MODEL and holds_a_run(run := Folder(str(target.parent))) and not run.has("trials"):
            raise InputError(f"{path} is where that run writes its own model. Name another folder.")
        if target.is_dir() and any(target.iterdir()) and not any(target.glob(f"{_SCRATCH}*")):
            raise taken
        # Work that began before the folder was made lies beside it.
        if not target.is_dir() or (not target.is_mount() and _scratch_beside(target).is_dir()):
            scratch = _scratch_beside(target)
    with _draft(scratch, target, path) as draft:
        require_free()
        yield Folder(str(draft))
        require_free()
        if not target.exists():
            draft.rename(target)
            return
        files = sorted(draft.iterdir(), key=lambda file: file.suffix == ".json")  # the description marks a whole model
        (scratch / "moving").write_text("\n".join(file.name for file in files))
        for file in files:
            file.rename(target / file.name)


def unfinished_work(draft: Folder) -> Folder:
    """A folder beside a draft of `new_folder` that outlasts an interruption. Its user removes it when done."""
    return Folder(str(Path(draft.path).with_name("unfinished")))


def require_replaceable(path: AnyPath, start: bytes, kind: str, flag: str, *, overwrite: bool = False) -> None:
    """Refuse, before any work, a file that cannot be written or that plainly is no earlier output of this kind."""
    file = output_path(path)
    if file.is_dir() or not os.access(file.parent, os.W_OK):
        raise InputError(f"{path} cannot be written. Name a file in a folder that exists.")
    if file.is_file() and not overwrite:
        with _explained(path), file.open("rb") as content:
            if content.read(len(start)) not in (start, b""):
                raise InputError(
                    f"{path} is not an earlier {kind}, and would be overwritten. "
                    f"Name another file after {flag}, or add --overwrite."
                )


def replace_files(folder: Path, files: dict[str, bytes], shown: AnyPath) -> None:
    """Write files into a folder. None replaces an earlier one until all are on the disk."""
    with _draft(_scratch_beside(folder / min(files)), folder, shown) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)
            with suppress(FileNotFoundError):
                shutil.copymode(folder / name, draft / name)
        for name in files:
            (draft / name).replace(folder / name)


def replace_file(path: AnyPath, content: bytes, *, overwrite: bool = False) -> None:
    """Write a file. One with other contents, which may be corrections by hand, is replaced only with `overwrite`."""
    file = output_path(path)
    with _explained(path):
        if Path(path).exists() and not Path(path).is_file():  # a pipe or a device cannot be replaced
            Path(path).write_bytes(content)
        elif overwrite or not file.exists() or file.read_bytes() in (content, b""):
            replace_files(file.parent, {file.name: content}, path)
        else:
            raise InputError(f"{path} exists with other contents. Name another file, or add --overwrite.")


def _scratch_beside(target: Path) -> Path:
    return target.with_name(_SCRATCH + hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16])


@contextmanager
def _draft(scratch: Path, target: Path, shown: AnyPath) -> Iterator[Path]:
    """Yield an empty folder in `scratch`, under a lock. What a killed command left there is removed first."""
    lock = FileLock(scratch / "lock")
    with _explained(shown):
        scratch.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise InputError(f"Another command is writing {shown}. Let it finish, or name another place.") from None
        try:
            _discard_draft(scratch, target)
            (scratch / "draft").mkdir()
            yield scratch / "draft"
        finally:
            _discard_draft(scratch, target)
            lock.release()
            with suppress(OSError):
                (scratch / "lock").unlink(missing_ok=True)
                scratch.rmdir()


def _discard_draft(scratch: Path, target: Path) -> None:
    """Remove the draft and, if only some of its files were moved into place, those too."""
    draft, moving = scratch / "draft", scratch / "moving"
    if moving.exists() and draft.exists() and any(draft.iterdir()):
        for name in moving.read_text().splitlines():
            if not (draft / name).exists():
                moved = target / name
                shutil.rmtree(moved) if moved.is_dir() else moved.unlink(missing_ok=True)
    moving.unlink(missing_ok=True)
    shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def _explained(shown: AnyPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{shown} cannot be written, and is as it was: {error}. Check that its disk has room and can be written."
        ) from None
