"""The launcher that uses Ray."""

import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

from cl_core.errors import InputError
from orchestration.config.schema import Config
from orchestration.launch.cluster import existing_cluster, own_cluster, uses_existing_cluster
from orchestration.launch.job import Job
from orchestration.launch.layout import Layout, Node, count, plan_layout
from orchestration.launch.machine import this_machine
from orchestration.launch.ray_tasks import run_with_train, run_with_tune
from orchestration.storage.folder import Folder


class OnRay:
    """An existing cluster is joined at once, to learn its devices. Our own starts only when all checks have passed."""

    def __init__(self, root: Folder, log: Path, cleanup: ExitStack) -> None:
        if importlib.util.find_spec("ray") is None:
            raise InputError("Ray is not installed. Install it, or add --no-ray.")
        self.log, self._cleanup, self._started = log, cleanup, False
        cleanup.callback((root / ".ray").delete_tree)
        self._nodes: list[Node] | None = None
        self.place = "on this machine, through Ray"
        if uses_existing_cluster():
            cleanup.enter_context(_chatter_into(log))
            self._nodes = cleanup.enter_context(existing_cluster(root))
            self.place = f"on a Ray cluster of {count(len(self._nodes), 'node')}"

    def layout(self, config: Config, trials: int) -> Layout:
        nodes = self._nodes or [this_machine(config.device)]
        return plan_layout(nodes, config.device, config.workers, trials, config.train.batch_size)

    def start(self) -> None:
        if self._nodes is None and not self._started:
            self._cleanup.enter_context(_chatter_into(self.log))
            self._cleanup.enter_context(own_cluster(this_machine("auto")))
        self._started = True

    def run(self, jobs: list[Job], layout: Layout) -> None:
        # In the main thread, Train and Tune would take over Ctrl-C and end workers without a checkpoint.
        outcome: Future[None] = Future()

        def launch() -> None:
            try:
                if len(jobs) == 1:
                    run_with_train(jobs[0], layout)
                else:
                    run_with_tune(jobs, layout)
                outcome.set_result(None)
            except BaseException as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=launch, daemon=True)
        thread.start()
        while thread.is_alive():
            thread.join(0.1)  # a signal that reaches another thread is handled only when this one wakes
        outcome.result()


@contextmanager
def _chatter_into(log: Path) -> Iterator[None]:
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
