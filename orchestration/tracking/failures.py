"""Collects what could not be sent to MLflow, each with the real error and its remedy."""

import json
import re
import shlex
import sqlite3
import sys
import textwrap
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cl_core.errors import InputError
from orchestration.tracking.redaction import redact, redact_uri

_CREDENTIALS = "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN"
_REMEDIES = {
    # MLflow raises one class for all of these, so only the text tells them apart. The first match counts.
    "out-of-date database schema|Can't locate revision": (
        "If an older MLflow wrote the database, back it up and run `mlflow db upgrade {uri}`. "
        "If a newer one did, set MLFLOW_TRACKING_URI to another store."
    ),
    "MLFLOW_ALLOW_FILE_STORE": "Or unset MLFLOW_TRACKING_URI, which is {uri}, to use the storage's own database.",
    "experiment name must be an absolute path": "Set MLFLOW_EXPERIMENT_NAME to a path such as /Users/YOU/perennial.",
    "SQLAlchemy 2.0 cannot open": "Rename that folder, or run `pip install 'sqlalchemy>=2.1'`.",
    "disk image is malformed|file is not a database": (
        "The database {uri} is damaged. Restore it, or move it aside and a new one is created."
    ),
    "database is locked": "Another program is writing to {uri}. Let it finish, or close it.",
    "readonly database|unable to open database file|disk is full|disk I/O error": (
        "Check that {uri} and its folder can be written, and that the disk has room."
    ),
    "Invalid Host header": "Add this host name to the server's --allowed-hosts.",
    "CERTIFICATE_VERIFY_FAILED": "Set MLFLOW_TRACKING_SERVER_CERT_PATH to the certificate of the server's authority.",
    "SSLError": "Check that MLFLOW_TRACKING_URI, which is {uri}, is right to say https.",
    r"too many \d+ error responses|error code 5\d\d|5\d\d Server Error": (
        "The server at {uri} is failing or overloaded. See its log."
    ),
    "not in a valid JSON format|error code 404": (
        "Something other than MLflow answers at {uri}, such as a login page. Check MLFLOW_TRACKING_URI."
    ),
    "(?i:databricks.*(credential|auth))": "Set DATABRICKS_HOST and DATABRICKS_TOKEN, or run `databricks auth login`.",
    "UNAUTHENTICATED|(?i:unauthorized)": f"The server at {{uri}} wants valid credentials. Set {_CREDENTIALS}.",
    "PERMISSION_DENIED|Forbidden": (
        "Ask for permission to write to this experiment, or set MLFLOW_EXPERIMENT_NAME to one of your own."
    ),
}


@dataclass(frozen=True)
class Failure:
    summary: str
    """What was not sent, and the error's own message."""
    remedy: str
    unreachable: bool = False
    in_run_folder: bool = False
    """Whether a file of the run is at fault, so that MLflow is not."""


class GaveUp(Exception):
    """Further calls would only fail too, perhaps each after a timeout."""


class Failures(list[Failure]):
    def __init__(self, uri: str, most_in_a_row: float = float("inf")) -> None:
        self.uri, self._most_in_a_row, self._in_a_row = uri, most_in_a_row, 0

    @contextmanager
    def sending(self, what: str) -> Iterator[None]:
        """Record an error of the block and continue after it, or raise `GaveUp` if that is of no use."""
        before, unrelated = len(self), sys.exception()  # the last sync may run while training's error is handled
        try:
            yield
        except GaveUp:
            raise
        except Exception as error:  # whatever the store or the network raises, training continues
            self.append(failure := _explain(error, unrelated, what, self.uri))
            self._in_a_row += 1
            if failure.unreachable or self._in_a_row >= self._most_in_a_row:
                raise GaveUp from None
        if len(self) == before:
            self._in_a_row = 0


def _explain(error: Exception, unrelated: BaseException | None, what: str, uri: str) -> Failure:
    """Describe an error that was raised while sending `what` to the store at `uri`, without any credential."""
    import requests

    causes, shown = list(_causes(error, unrelated)), shlex.quote(redact_uri(uri))
    library = type(error).__module__.partition(".")[0]
    text = str(error) if library == "mlflow" or isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    printable = "".join(character if character.isprintable() else " " for character in redact(text, uri))
    message = textwrap.shorten(printable, 700, placeholder=" ...").removesuffix(".")  # it may hold a whole web page
    summary = f"MLflow did not get {what}: {message}."

    def caused_by(*classes: type) -> bool:
        return any(isinstance(cause, classes) for cause in causes)

    if isinstance(error, InputError):
        return Failure(summary, "", in_run_folder=True)
    if type(error) is json.JSONDecodeError:
        return Failure(summary, "That file is damaged. Restore it.", in_run_folder=True)
    if caused_by(requests.ConnectionError, requests.Timeout) and not caused_by(requests.exceptions.SSLError):
        remedy = f"Check that the server at {shown} is up and can be reached. Each sync tries to catch up."
        return Failure(f"MLflow does not answer: {message}.", remedy, unreachable=True)
    if caused_by(ImportError):
        return Failure(summary, "Install the package that it names.")
    if library in ("boto3", "botocore", "google", "azure"):
        return Failure(summary, "Check this machine's credentials for the experiment's artifact store.")
    if isinstance(error, OSError) and library != "requests":
        return Failure(summary, "Check that this location can be read and written, and has room.")
    for pattern, remedy in _REMEDIES.items():
        if re.search(pattern, f"{getattr(error, 'error_code', '')} {text}"):
            return Failure(summary, remedy.format(uri=shown))
    if library in ("mlflow", "requests", "sqlalchemy", "alembic") or caused_by(sqlite3.Error):
        return Failure(summary, f"Check the store at {shown}, or set MLFLOW_TRACKING_URI to another.")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}"
    return Failure(summary, f"It was raised at {place}, and may be a bug in Perennial. Please report it.")


def _causes(error: BaseException | None, until: BaseException | None) -> Iterator[BaseException]:
    while error is not None and error is not until:
        yield error
        error = error.__cause__ or error.__context__
