"""One command's hold on a run or sweep: from taking its lock to the last word sent to MLflow."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from orchestration.config.schema import Config
from orchestration.errors import Interrupted, TrainingFailed
from orchestration.launch.in_process import InProcess
from orchestration.launch.interruption import StopRequest
from orchestration.launch.job import Job
from orchestration.launch.layout import Layout
from orchestration.launch.on_ray import OnRay
from orchestration.progress import ProgressView
from orchestration.storage.folder import Folder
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
    def __init__(self, store: Store, name: str, no_ray: bool, cleanup: ExitStack) -> None:
        self.store, self.name, self.root, self.no_ray = store, name, store.folder(name), no_ray
        self._cleanup = cleanup
        cleanup.enter_context(store.lock(name))
        self.terminal = cleanup.enter_context(Terminal())
        self.tracker = Tracker(store, name, self.terminal.warn)
        self._log = store.log(name)
        self._attempted: set[Folder] = set()

    @cached_property
    def _launcher(self) -> InProcess | OnRay:
        self._log.parent.mkdir(exist_ok=True)
        return InProcess(self._log) if self.no_ray else OnRay(self.root, self._log, self._cleanup, self.terminal.say)

    def train(self, stages: list[Stage], write_records: Callable[[], None]) -> None:
        """Run what is unfinished, stage by stage. Records are written once the devices are known to suffice."""
        stages = [replace(stage, jobs=jobs) for stage in stages if (jobs := list(filter(self._is_due, stage.jobs)))]
        layouts = [self._launcher.layout(stage.config, stage.started_among, len(stage.jobs)) for stage in stages]
        if stages and not self._attempted:
            self._launcher.check([job for stage in stages for job in stage.jobs])
        write_records()
        if not stages:
            return
        if not self._attempted:
            self.root.delete(STOP)
            self.root.delete_partial_files()
            self.tracker.load_library()
            self.terminal.say(f"Training {self.name} {self._launcher.place}. Log: {self.terminal.path(self._log)}")
        for stage, layout in zip(stages, layouts, strict=True):
            self.terminal.say(_describe(stage, layout))
            for job in stage.jobs:
                job.folder.delete(FAILURE)
                job.folder.delete(LIVE)
                self._attempted.add(job.folder)
        try:
            self._run(stages, layouts)
        except BaseException:
            self.tracker.sync(final=True)
            raise

    def _is_due(self, job: Job) -> bool:
        """A job that failed is tried again by the next command, not by this one."""
        return not (job.is_done() or (job.folder in self._attempted and job.folder.has(FAILURE)))

    def _run(self, stages: list[Stage], layouts: list[Layout]) -> None:
        jobs, stop = [job for stage in stages for job in stage.jobs], StopRequest(self.root)
        view = ProgressView(self.terminal, jobs, stop)
        with view, _every(0.3, view.update), _every(3, self.tracker.sync):
            self._launcher.start()
            with stop.on_signals():
                for stage, layout in zip(stages, layouts, strict=True):
                    if ready := [job for job in stage.jobs if _inherits_no_failure(job) and job.should_start()]:
                        self._launcher.run(ready, layout)
        if stop.made_at is not None:
            raise Interrupted(f"Stopped. Go on with the same command, or: {self.store.command('resume', self.name)}")
        for job in jobs:
            if not job.is_done():
                record_failure(job.folder, f"it ended early (see {self.terminal.path(self._log)})")

    def say_where_to_look(self) -> None:
        if self.tracker.available:
            self.terminal.say(f"Curves and artifacts in MLflow: {self.store.command('ui')}")
        else:
            self.terminal.say(
                f"MLflow is not installed. Once it is, `{self.store.command('resume', self.name)}` fills it."
            )


@contextmanager
def open_session(store: Store, name: str, no_ray: bool) -> Iterator[Session]:
    try:
        with ExitStack() as cleanup:
            yield Session(store, name, no_ray, cleanup)
    except OSError as error:
        raise TrainingFailed(
            f"A file could not be read or written: {error}. Check that {store.root} has room and can be written. "
            "Checkpoints are intact, and the same command goes on from them."
        ) from error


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
