"""One command's hold on a run or sweep: from taking its lock to the last word sent to MLflow."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from orchestration.config.schema import Config
from orchestration.errors import Interrupted
from orchestration.launch.in_process import InProcess
from orchestration.launch.interruption import StopRequest
from orchestration.launch.job import Job
from orchestration.launch.layout import Layout
from orchestration.launch.on_ray import OnRay
from orchestration.progress import ProgressView
from orchestration.storage.record import FAILURE, LIVE, STOP, RunState, record_failure
from orchestration.storage.store import Store
from orchestration.terminal import Terminal
from orchestration.tracking.tracker import Tracker


@dataclass(frozen=True)
class Stage:
    """Jobs that may run side by side."""

    title: str
    jobs: list[Job]
    config: Config
    started_among: int
    """How many jobs first shared the devices. Laying out for as many keeps a resumed job's rounding the same."""


class Session:
    def __init__(self, store: Store, name: str, cleanup: ExitStack) -> None:
        self.store, self.name, self.root = store, name, store.folder(name)
        self._cleanup = cleanup
        cleanup.enter_context(store.lock(name))
        self.terminal = cleanup.enter_context(Terminal())
        self.tracker = Tracker(store, name, self.terminal.warn)

    def train(self, stages: list[Stage], no_ray: bool, write_records: Callable[[], None]) -> None:
        """Run what is unfinished, stage by stage. Records are written once the devices are known to suffice."""
        stages = [replace(stage, jobs=jobs) for stage in stages if (jobs := [j for j in stage.jobs if not j.is_done()])]
        if not stages:
            write_records()
            return
        log = self.store.local / ".logs" / f"{self.name}.log"
        log.parent.mkdir(exist_ok=True)
        launcher = InProcess(log) if no_ray else OnRay(self.root, log, self._cleanup)
        layouts = [launcher.layout(stage.config, stage.started_among) for stage in stages]
        write_records()
        jobs = [job for stage in stages for job in stage.jobs]
        self._clear_last_attempt(jobs)
        self.terminal.say(f"Training {self.name} {launcher.place}. Log: {self.terminal.path(log)}")
        for stage, layout in zip(stages, layouts, strict=True):
            self.terminal.say(_describe(stage, layout))

        stop = StopRequest(self.root)
        view = ProgressView(self.terminal, jobs, stop)
        self.tracker.load_library()
        try:
            # Ray sets a SIGTERM handler of its own while it starts, so ours is set again afterwards.
            with view, _every(0.3, view.update), _every(3, self.tracker.sync), launcher.started(), stop.on_signals():
                for stage, layout in zip(stages, layouts, strict=True):
                    if ready := [job for job in stage.jobs if _inherits_no_failure(job) and job.should_start()]:
                        launcher.run(ready, layout)
        except BaseException:
            self.tracker.sync(final=True)
            if stop.made_at is None:
                raise
        finally:
            self.root.delete(STOP)
        if stop.made_at is not None and not all(job.is_done() for job in jobs):
            self.tracker.sync(final=True)
            raise Interrupted(f"Stopped. Go on with the same command, or: {self.store.command('resume', self.name)}")
        for job in jobs:
            if not job.is_done():
                record_failure(job.folder, f"it ended early (see {self.terminal.path(log)})")

    def say_where_to_look(self) -> None:
        if self.tracker.available:
            self.terminal.say(f"Curves and artifacts in MLflow: {self.store.command('ui')}")
        else:
            self.terminal.say(
                f"MLflow is not installed. Once it is, `{self.store.command('resume', self.name)}` fills it."
            )

    def _clear_last_attempt(self, jobs: list[Job]) -> None:
        self.root.delete(STOP)
        self.root.delete_partial_files()
        for job in jobs:
            job.folder.delete(FAILURE)
            job.folder.delete(LIVE)


@contextmanager
def open_session(store: Store, name: str) -> Iterator[Session]:
    with ExitStack() as cleanup:
        yield Session(store, name, cleanup)


def _describe(stage: Stage, layout: Layout) -> str:
    if len(stage.jobs) == 1:
        return f"  {stage.title}: {layout}"
    at_once = min(layout.at_once, len(stage.jobs))
    return f"  {stage.title}: {len(stage.jobs)}, {at_once} at a time, each on {layout}"


def _inherits_no_failure(job: Job) -> bool:
    if job.opening and (reason := RunState.of(job.opening.folder).failure):
        record_failure(job.folder, reason)
        return False
    return True


@contextmanager
def _every(seconds: float, action: Callable[[], object]) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
