"""The storage that holds all runs, and the lock that gives one process a run."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cl_core.errors import InputError
from orchestration.storage.folder import Folder

DEFAULT_STORAGE = "runs"
Location = str | os.PathLike[str] | None


def refuse_credentials(location: str) -> None:
    """Refuse a URI with a credential, since it is repeated in logs, records and MLflow."""
    if re.match(r"\w+://[^@]*:[^@]*@|\w+://.*[?&](sig|\w*(key|secret|token|password)\w*)=", location, re.IGNORECASE):
        raise InputError(
            "The storage's URI holds a credential, which would reach logs. "
            "Put it in ~/.aws/credentials or the provider's environment variables instead."
        )


def require_plain_name(name: str) -> None:
    reserved = name.startswith((".", "mlflow.db")) or name == "mlartifacts"
    if reserved or not name.isprintable() or not 0 < len(name.encode()) <= 200 or {"/", "\\"} & set(name):
        raise InputError(f"{name!r} cannot name a run. Use up to 200 characters, with no slash or leading dot.")


class Store:
    def __init__(self, location: Location = None) -> None:
        text = os.fspath(location or os.environ.get("PERENNIAL_STORAGE") or DEFAULT_STORAGE)
        refuse_credentials(text)
        self.root = Folder(text if "://" in text else str(Path(text).expanduser().resolve()))
        try:
            self.root.names()
        except (OSError, ValueError) as error:
            raise InputError(f"The storage {text} cannot be opened as a folder: {error}") from None
        self.local = self.root.local or Path(DEFAULT_STORAGE).resolve()
        """For what cannot live in an object store: locks, logs and MLflow's SQLite file."""

    def folder(self, name: str) -> Folder:
        require_plain_name(name)
        return self.root / name

    def shown(self, name: str) -> str:
        """Where the user finds a run's tables and plots."""
        return str(self.folder(name))

    def log(self, name: str) -> Path:
        return self.local / ".logs" / f"{name}.log"

    def command(self, *words: str) -> str:
        """A `perennial` command on this storage, ready to paste into a shell."""
        assumed = os.environ.get("PERENNIAL_STORAGE") or DEFAULT_STORAGE
        same = assumed == self.root.location or Path(assumed).expanduser().resolve() == self.root.local
        return shlex.join(
            [
                "perennial",
                *words,
                *([] if same else ["--storage", str(self.root) if self.root.local else self.root.location]),
            ]
        )

    @contextmanager
    def lock(self, name: str, remedy: str = "Stop it first, or use another --name.") -> Iterator[None]:
        """Lock a run for this process. The system releases it when the process ends, however that happens."""
        lock = self._lock_of(name)
        try:
            lock.acquire(timeout=1)  # `is_live` holds it for an instant
        except Timeout:
            raise InputError(f"Another process is working on {name!r}. {remedy}") from None
        except OSError as error:
            raise InputError(f"The storage {self.local} cannot be written: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def is_live(self, name: str) -> bool:
        try:
            with self._lock_of(name).acquire(timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # read-only storage
            return False

    def _lock_of(self, name: str) -> FileLock:
        return FileLock(self.local / ".locks" / name)
