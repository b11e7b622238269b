"""The storage that holds all runs, and gives each to one process at a time."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cl_core.errors import InputError
from orchestration.storage.folder import Folder
from orchestration.storage.lease import LeaseTaken, is_leased, leased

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
        try:
            self.root = Folder(text if "://" in text else str(Path(text).expanduser().resolve()))
            self.root.names()
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"The storage {text} cannot be opened as a folder: {error}") from None
        self.local = self.root.local or Path(DEFAULT_STORAGE).resolve()
        """For what cannot live in an object store: logs and MLflow's SQLite file."""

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
    def lock(self, name: str, remedy: str = "Stop it first, or use another --name.") -> Iterator[str]:
        """Hold a run's lease, and yield the name of its file."""
        with ExitStack() as held:
            try:
                lease = held.enter_context(leased(self.folder(name)))
            except LeaseTaken:
                raise InputError(f"Another process is working on {name!r}. {remedy}") from None
            except OSError as error:
                raise InputError(f"The storage {self.root} cannot be written: {error.strerror or error}.") from None
            yield lease

    def is_live(self, name: str) -> bool:
        return is_leased(self.folder(name))
