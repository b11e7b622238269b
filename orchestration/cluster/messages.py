"""What the user's machine, the head and a job send each other.

The head runs the code of the last `ray up`, and a job that of the user's checkout, so the two may be of different
releases. Fields may be added, and a reader ignores those that it does not know.
"""

import io
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, Field

from orchestration.cluster import RESULTS_FOLDER, node_folder
from orchestration.storage.store import Store
from orchestration.studies.plans import Result

REQUEST = "request.json"
"""In a bundle: the fields of a `Request` and of a plan, as one object."""
OUTCOME = "outcome.json"
FIRST_LINE = "-- perennial --"
"""A job prints this before its own output, which separates it from Ray's."""
BAD_INPUT, HEAD_FAILED = 2, 3
"""Exit statuses of the head. The last line of its standard error is then the message."""


class Request(BaseModel):
    name: str | list[str] | None
    """Of a run or sweep. A report has several."""
    storage: str | None
    flags: list[str]
    """What a command needs on the user's machine to reach this cluster."""
    home: str
    """The user's home folder."""
    data: dict[str, str] = Field(default={})
    """Fingerprints of the data that the user's machine has too, by path, so that a job can tell a stale copy."""
    quiet: bool = False
    """Whether a job prints only its progress and warnings."""

    def open_store(self) -> Store:
        # A job's own folder is temporary, and locks and logs of an object store lie under the working one.
        (folder := node_folder() / "driver").mkdir(exist_ok=True)
        os.chdir(folder)
        return _HeadStore(self.storage, self.flags)


class Outcome(BaseModel):
    status: int
    """The command's exit status."""
    message: str = ""
    result: Result | None = Field(default=None, union_mode="left_to_right")


class _HeadStore(Store):
    """A storage on the head, whose paths and commands are shown on the user's machine."""

    def __init__(self, location: str | None, flags: list[str]) -> None:
        super().__init__(location)
        self._flags = flags

    def shown(self, name: str) -> str:
        return str(RESULTS_FOLDER / name)

    def command(self, *words: str) -> str:
        return super().command(*words, *self._flags)


def job_folder(job: str) -> Path:
    """On the head. It holds the job's `code`, and under `back` the files for the user."""
    return node_folder() / "jobs" / job


def add_files(tar: tarfile.TarFile, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        entry = tarfile.TarInfo(name)
        entry.size = len(content)
        tar.addfile(entry, io.BytesIO(content))


def files_under(folder: Path) -> dict[str, bytes]:
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def extract(archive: bytes, folder: Path) -> None:
    for entry, content in _files_in(archive):
        (file := folder / entry.name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        file.chmod(entry.mode & 0o755 | 0o600)


def unpack(archive: bytes) -> dict[str, bytes]:
    return {entry.name: content for entry, content in _files_in(archive)}


def _files_in(archive: bytes) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    """Refuses links, and names that lead outside. Debian 12's Python 3.11.2 lacks tarfile's filter for that."""
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for entry in tar:
            if not (entry.isfile() or entry.isdir()) or Path(entry.name).anchor or ".." in Path(entry.name).parts:
                raise tarfile.TarError(f"{entry.name!r} is not a plain file or folder within the archive")
            if file := tar.extractfile(entry):
                yield entry, file.read()
