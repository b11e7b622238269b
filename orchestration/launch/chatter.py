"""Sends what Ray prints to a log file."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path


@contextmanager
def chatter_into(log: Path) -> Iterator[None]:
    """Ray also prints from compiled code, so the descriptors themselves are redirected."""
    log.parent.mkdir(parents=True, exist_ok=True)
    sys.stdout.flush()
    sys.stderr.flush()
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with log.open("a") as file:
        for descriptor in originals:
            os.dup2(file.fileno(), descriptor)
    # Ray's log handlers keep the stream that they first saw, so this one is never closed.
    stream = open(2, "w", buffering=1, errors="replace", closefd=False)  # noqa: SIM115
    try:
        with redirect_stdout(stream), redirect_stderr(stream):
            yield
    finally:
        for descriptor, original in originals.items():
            os.dup2(original, descriptor)
            os.close(original)
