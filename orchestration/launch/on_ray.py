"""The launcher that uses Ray."""

import importlib.util
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path

from cl_core.errors import InputError
from orchestration.config.schema import Config
from orchestration.errors import TrainingFailed
from orchestration.launch.chatter import chatter_into
from orchestration.launch.cluster import existing_cluster, own_cluster, uses_existing_cluster
from orchestration.launch.job import Job
from orchestration.launch.layout import Layout, Node, count, plan_layout
from orchestration.launch.machine import this_machine
from orchestration.launch.nodes import (
    alive_nodes,
    free_abandoned_devices,
    listed_host_count,
    lost_node_count,
    promised_nodes,
)
from orchestration.launch.ray_tasks import run_with_train, run_with_tune
from orchestration.launch.startup_check import check_other_nodes
from orchestration.storage.folder import Folder
from orchestration.storage.record import LIVE, STOP, RunState, record_failure

_MOST_LOSSES_WITHOUT_PROGRESS = 5
_SECONDS_TO_START = 180


class OnRay:
    """An existing cluster is joined at once, to learn its devices. Our own starts only when all checks have passed."""

    def __init__(self, root: Folder, log: Path, cleanup: ExitStack, say: Callable[[str], None]) -> None:
        if importlib.util.find_spec("ray") is None:
            raise InputError("Ray is not installed. Install it, or add --no-ray.")
        self._root, self._log, self._cleanup, self._say = root, log, cleanup, say
        self._joined = self._started = uses_existing_cluster()
        self._nodes: list[Node] = []
        if self._joined:
            cleanup.enter_context(chatter_into(log))
            cleanup.enter_context(existing_cluster(root))
        cleanup.callback((root / ".ray").delete_tree)

    @property
    def place(self) -> str:
        if not self._joined:
            return "on this machine, through Ray"
        cores, gpus = sum(node.cores for node in self._nodes), sum(node.gpus for node in self._nodes)
        return (
            f"on a Ray cluster of {count(len(self._nodes), 'node')} with {count(cores, 'core')}, {count(gpus, 'GPU')}"
        )

    def layout(self, config: Config, trials: int, due: int) -> Layout:
        self._nodes = self._nodes or (self._gather(config) if self._joined else [this_machine(config.device)])
        return plan_layout(
            self._nodes, config.device, config.workers, trials, config.train.batch_size, config.trials_per_gpu, due
        )

    def check(self, jobs: list[Job]) -> None:
        if self._joined:
            free_abandoned_devices()
            check_other_nodes(jobs, Folder(self._root.location))

    def start(self) -> None:
        if not self._started:
            self._cleanup.enter_context(chatter_into(self._log))
            self._cleanup.enter_context(own_cluster(this_machine("auto")))
            self._started = True

    def run(self, jobs: list[Job], layout: Layout) -> None:
        """Ray retries a crash `retries` times. A lost node, announced or not, uses none of them up."""
        futile = 0
        while jobs:
            lost, positions = lost_node_count(), [RunState.of(job.folder) for job in jobs]
            crashes = self._attempt(jobs, layout)
            futile = futile + 1 if positions == [RunState.of(job.folder) for job in jobs] else 0
            jobs = [job for job in jobs if job.label in crashes and job.should_start()]
            if jobs and (not self._lost_a_node_since(lost) or futile == _MOST_LOSSES_WITHOUT_PROGRESS):
                for job in jobs:
                    record_failure(job.folder, f"{crashes[job.label]} (the traceback is in the log)")
                return

    def _gather(self, config: Config) -> list[Node]:
        """`ray up` returns once the head runs. The head then sets up the other hosts."""
        deadline = time.monotonic() + config.node_wait_seconds
        if (missing := listed_host_count() - len(alive_nodes())) > 0:
            self._say(
                f"Waiting for {count(missing, 'host')} to join, for node_wait_seconds={config.node_wait_seconds:g}."
            )
        while (missing := listed_host_count() - len(alive_nodes())) > 0 and time.monotonic() < deadline:
            time.sleep(1)
        if missing > 0:
            self._say(f"warning: going on without {count(missing, 'host')}. `ray monitor cluster.yaml` shows why.")
        return promised_nodes() or alive_nodes()

    def _lost_a_node_since(self, lost: int) -> bool:
        """Workers notice a lost peer before Ray has given up on its node."""
        deadline = time.monotonic() + (30 if len(self._nodes) > 1 else 0)
        while lost_node_count() == lost and time.monotonic() < deadline:
            time.sleep(1)
        return lost_node_count() > lost

    def _attempt(self, jobs: list[Job], layout: Layout) -> dict[str, str]:
        # In the main thread, Train and Tune would take over Ctrl-C and end workers without a checkpoint.
        outcome: Future[dict[str, str]] = Future()

        def launch() -> None:
            try:
                outcome.set_result(run_with_train(jobs[0], layout) if len(jobs) == 1 else run_with_tune(jobs, layout))
            except BaseException as error:
                outcome.set_exception(error)

        thread = threading.Thread(target=launch, daemon=True)
        thread.start()
        patience, last_fit = jobs[0].config["node_wait_seconds"], time.monotonic()
        silent_since: float | None = time.monotonic()
        while thread.is_alive():
            thread.join(0.2)  # a signal that reaches another thread is handled only when this one wakes
            if not self._joined or time.monotonic() - last_fit < min(2, patience):
                continue
            fits, training = layout.fits(alive_nodes()), any(job.folder.has(LIVE) for job in jobs)
            if not (fits and training) and jobs[0].should_stop():  # nothing is running that could checkpoint
                return {}
            if silent_since and not training and time.monotonic() - silent_since > _SECONDS_TO_START:
                self._say("Still waiting for workers. `ray status` shows whether other jobs hold the devices.")
                silent_since = None
            if fits:
                last_fit = time.monotonic()
            elif time.monotonic() - last_fit > patience:  # Ray would wait for ever
                self._root.write(STOP, b"")
                raise TrainingFailed(
                    f"The cluster has had no room for {layout} for {patience:g} s (node_wait_seconds). The same "
                    "command goes on from the last checkpoint. Add workers=N to ask for no more than the nodes give."
                )
        return outcome.result()
