"""Runs jobs on Ray, and keeps them going when nodes are lost."""

import importlib.util
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from pathlib import Path

from cl_core.errors import InputError
from orchestration.config.schema import Config
from orchestration.console.formats import count
from orchestration.devices import Layout, Node, plan_layout, this_machine, workers_while_scaling_up
from orchestration.errors import TrainingFailed
from orchestration.launch.ray_runtime import (
    alive_nodes,
    listed_host_count,
    local_ray,
    lost_node_count,
    promised_nodes,
    running_ray,
    uses_running_ray,
)
from orchestration.launch.ray_tasks import run_with_train, run_with_tune
from orchestration.launch.ray_workarounds import free_abandoned_devices, in_kuberay, output_to_log, outside_main_thread
from orchestration.launch.startup_check import check_other_nodes
from orchestration.launch.training_job import TrainingJob
from orchestration.storage.folder import Folder
from orchestration.storage.record import LIVE, STOP, RunState, record_failure

_MOST_LOSSES_WITHOUT_PROGRESS = 5
_SECONDS_TO_START = 180
_WAITS_FOR_A_NEW_NODE = 3
"""An autoscaler's node must boot and install first, so it gets `node_wait_seconds` so many times."""


class OnRay:
    """A running Ray is joined at once, to learn its devices. A local one starts only when all checks have passed."""

    def __init__(self, root: Folder, log: Path, cleanup: ExitStack, say: Callable[[str], None]) -> None:
        if importlib.util.find_spec("ray") is None:
            raise InputError("Ray is not installed. Install it, or add --no-ray.")
        self._root, self._log, self._cleanup, self._say = root, log, cleanup, say
        self._joined = self._started = uses_running_ray()
        self._nodes: list[Node] = []
        self._scales_up = False
        if self._joined:
            cleanup.enter_context(output_to_log(log))
            cleanup.enter_context(running_ray())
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
        workers, batch_size = config.workers, config.train.batch_size
        if workers == "auto" and self._scales_up:
            workers = workers_while_scaling_up(self._nodes, alive_nodes(), config.device, trials, batch_size)
        return plan_layout(self._nodes, config.device, workers, trials, batch_size, config.trials_per_gpu, due)

    def check(self, jobs: list[TrainingJob]) -> None:
        if self._joined:
            free_abandoned_devices()
            check_other_nodes(jobs, Folder(self._root.location))

    def start(self) -> None:
        if not self._started:
            self._cleanup.enter_context(output_to_log(self._log))
            self._cleanup.enter_context(local_ray(this_machine("cpu")))
            self._started = True

    def run(self, jobs: list[TrainingJob], layout: Layout) -> None:
        """Train the jobs. Ray retries a crash `retries` times. A lost node, announced or not, uses none of them up."""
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
        """Wait for the listed hosts, which the head sets up only after `ray up` has returned."""
        deadline = time.monotonic() + config.node_wait_seconds
        if (missing := listed_host_count() - len(alive_nodes())) > 0:
            self._say(
                f"Waiting for {count(missing, 'host')} to join, for node_wait_seconds={config.node_wait_seconds:g}."
            )
        while (missing := listed_host_count() - len(alive_nodes())) > 0 and time.monotonic() < deadline:
            time.sleep(1)
        if missing > 0:
            self._say(f"warning: continuing without {count(missing, 'host')}. `ray monitor cluster.yaml` shows why.")
        promised, alive = promised_nodes(), alive_nodes()
        has_gpus = any(node.gpus for node in alive)
        self._scales_up = any(node.gpus or not has_gpus for node in promised)
        if in_kuberay() and config.device == "auto" and not (promised or has_gpus):
            self._say(
                "warning: training on CPUs, since this KubeRay cluster has no GPU now, and no autoscaling worker group "
                "that this pod can read. For GPUs, start a worker that has one first."
            )
        return promised if self._scales_up else alive

    def _lost_a_node_since(self, lost: int) -> bool:
        """Whether Ray has lost a further node. It waits, since workers notice a lost peer before Ray does."""
        deadline = time.monotonic() + (30 if len(self._nodes) > 1 else 0)
        while lost_node_count() == lost and time.monotonic() < deadline:
            time.sleep(1)
        return lost_node_count() > lost

    def _attempt(self, jobs: list[TrainingJob], layout: Layout) -> dict[str, str]:
        outcome = outside_main_thread(
            lambda: run_with_train(jobs[0], layout) if len(jobs) == 1 else run_with_tune(jobs, layout)
        )
        patience = jobs[0].config["node_wait_seconds"] * (_WAITS_FOR_A_NEW_NODE if self._scales_up else 1)
        last_fit, training = time.monotonic(), False
        silent_since: float | None = time.monotonic()
        while not outcome.done():
            wait([outcome], 0.2)  # a signal that reaches another thread is handled only when this one wakes
            if not self._joined or time.monotonic() - last_fit < min(2, patience):
                continue
            fits = layout.fits(alive_nodes())
            with suppress(OSError):  # storage that is briefly away must not end the command
                training = training or any(job.folder.has(LIVE) for job in jobs)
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
                    "command continues from the last checkpoint. Add workers=N to ask for no more than the nodes give."
                )
        return outcome.result()
