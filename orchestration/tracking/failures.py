"""Collects what could not be sent to MLflow, each with the error's own message."""

import shlex
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cl_core.data.text import printable
from cl_core.errors import InputError
from orchestration.tracking.redaction import redact, redact_uri

_LONGEST_MESSAGE = 700
"""It may hold a whole web page."""


@dataclass(frozen=True)
class Failure:
    summary: str
    """What was not sent, and why."""
    remedy: str
    cause: str
    """Failures of one cause share a warning."""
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

    if isinstance(error, InputError):
        return Failure(f"MLflow did not get {what}: {error}", "", "a file", in_run_folder=True)
    text = textwrap.shorten(redact(f"{type(error).__name__}: {error}", uri), _LONGEST_MESSAGE, placeholder=" ...")
    message, store = printable(text).removesuffix("."), shlex.quote(redact_uri(uri))
    if any(
        isinstance(cause, requests.ConnectionError | requests.Timeout)
        and not isinstance(cause, requests.exceptions.SSLError)
        for cause in _causes(error, unrelated)
    ):
        remedy = f"Check that the server at {store} is up and can be reached. Each sync tries to catch up."
        return Failure(f"MLflow does not answer: {message}.", remedy, "no answer", unreachable=True)
    remedy = f"Check the store at {store}: docs/tracking.md has the remedy for each usual cause."
    cause = f"{type(error).__name__} {getattr(error, 'error_code', '')}"
    return Failure(f"MLflow did not get {what}: {message}.", remedy, cause)


def _causes(error: BaseException | None, until: BaseException | None) -> Iterator[BaseException]:
    while error is not None and error is not until:
        yield error
        error = error.__cause__ or error.__context__
