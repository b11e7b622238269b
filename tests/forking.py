"""Starts processes from a server that has imported the libraries, where a fresh interpreter is not what is tested."""

import multiprocessing
import os
import sys
from pathlib import Path

from orchestration.cli import main

multiprocessing.set_forkserver_preload(["timm", "pyarrow.parquet", "pytest"])


def run_forked(*words, status=0):
    """The output of a `perennial` command in a process of its own, which must end with this status."""
    log = Path("forked.log")
    process = multiprocessing.get_context("forkserver").Process(target=_command, args=(words, dict(os.environ), log))
    process.start()
    try:
        process.join(900)
        ended = process.exitcode
    finally:
        process.kill()
    output = log.read_text()
    assert ended == status, output
    return output


def _command(words, environment, log):
    os.environ.clear()
    os.environ.update(environment)
    with log.open("w") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    main(words)
