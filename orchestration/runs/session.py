"""Locks a run, trains its jobs and syncs MLflow."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property

from orchestration.config.schema import Config
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.devices import Layout
from orchestration.errors import Interrupted, TrainingFailed
from orchestration.launch.in_process import InProcess
from orchestration.launch.on_ray import OnRay
from orchestration.launch.training_job import StopRequest, TrainingJob
from orchestration.runs.checks import check_runs
from orchestration.runs.progress_view import ProgressView
from orchestration.runs.records import RunRecord
from orchestration.runs.run import Run
from orchestration.storage.folder import Folder
from orchestration.storage.record import FAILURE, LIVE, STOP, RunState, record_failure
from orchestration.storage.store import Store
from orchestration.tracking.tracker import Tracker


@dataclass(frozen=True)
class JobGroup:
    """Jobs that may run side by side."""

    title: str
    jobs: list[TrainingJob]
    config: Config
    started_among: int
    """How many jobs first shared the devices. Laying out for as many keeps a resumed job's rounding the same."""


class _ChecksPassed(Exception):
    """Ends a rehearsal."""


class Session:
    def __init__(self, store: Store, name: str, no_ray: bool, cleanup: ExitStack) -> None:
        self.store, self.name, self.root, self.no_ray = store, name, store.folder(name), no_ray
        self._cleanup = cleanup
        self._lease = cleanup.enter_context(store.lock(name))
        self.terminal = cleanup.enter_context(Terminal())
        self.tracker = Tracker(store, name, self.terminal.warn)
        self._log = store.log(name)
        self.accepts_changed_code = False
        self._attempted: set[Folder] = set()
        self._rehearsing = self._overwrites = False

    @cached_property
    def _launcher(self) -> InProcess | OnRay:
        self._log.parent.mkdir(parents=True, exist_ok=True)
        return InProcess(self._log) if self.no_ray else OnRay(self.root, self._log, self._cleanup, self.terminal.say)

    def check(self, runs: Sequence[Run]) -> list[RunRecord]:
        return check_runs(runs, self.terminal.warn, accept_changed_code=self.accepts_changed_code)

    def rehearse(self, command: Callable[[], object]) -> None:
        """Run a command's checks as if nothing were stored, and write nothing. Bad input then costs no earlier run."""
        root, _ = self.root, self._launcher  # the launcher takes the real folder's lock within a Ray cluster
        self.root, self._rehearsing, self._overwrites = root / ".never-written", True, True
        try:
            with suppress(_ChecksPassed):
                command()
        finally:
            self.root, self._rehearsing = root, False

    def train(self, groups: list[JobGroup], write_records: Callable[[], None]) -> None:
        """Run what is unfinished, group by group. Records are written once the devices are known to suffice."""
        groups = [replace(group, jobs=jobs) for group in groups if (jobs := list(filter(self._is_due, group.jobs)))]
        layouts = [self._launcher.layout(group.config, group.started_among, len(group.jobs)) for group in groups]
        if groups and not self._attempted:
            self._launcher.check([job for group in groups for job in group.jobs])
        if self._rehearsing:
            raise _ChecksPassed
        self._require_lease()
        write_records()
        if not groups:
            return
        if not self._attempted:
            self.root.delete(STOP)
            self.root.delete_partial_files()
            self.tracker.load_library()
            self.terminal.say(f"Training {self.name} {self._launcher.place}. Log: {self.terminal.path(self._log)}")
        for group, layout in zip(groups, layouts, strict=True):
            self.terminal.say(_describe(group, layout))
            for job in group.jobs:
                job.folder.delete(FAILURE)
                job.folder.delete(LIVE)
                self._attempted.add(job.folder)
        try:
            self._run(groups, layouts)
        except BaseException:
            self.tracker.sync(final=True)
            raise

    def _require_lease(self) -> None:
        if not self.root.has(self._lease):
            raise TrainingFailed(
                f"This command lost its lease on {self.root}, so it has stopped. Another may have taken over while "
                f"it was suspended or cut off: see `{self.store.command('status')}`."
            )

    def _is_due(self, job: TrainingJob) -> bool:
        """Whether to train it now. A job that failed is tried again by the next command, not by this one."""
        return not (job.is_done() or (job.folder in self._attempted and job.folder.has(FAILURE)))

    def _run(self, groups: list[JobGroup], layouts: list[Layout]) -> None:
        jobs, stop = [job for group in groups for job in group.jobs], StopRequest(self.root)
        bar = ProgressBar(self.terminal.console, seconds_between_lines=30)
        view = ProgressView(self.terminal, bar, jobs, stop)
        with bar, _every(0.3, view.update, and_at_the_end=True), _every(3, self.tracker.sync):
            self._launcher.start()
            with stop.on_signals():
                for group, layout in zip(groups, layouts, strict=True):
                    if ready := [job for job in group.jobs if _inherits_no_failure(job) and job.should_start()]:
                        self._launcher.run([replace(job, lease=self._lease) for job in ready], layout)
        self._require_lease()
        if stop.made_at is not None:
            again = "the same command without --overwrite" if self._overwrites else "the same command"
            raise Interrupted(f"Stopped. Continue with {again}, or: {self.store.command('resume', self.name)}")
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
            "Checkpoints are intact, and the same command continues from them."
        ) from error


def _describe(group: JobGroup, layout: Layout) -> str:
    if len(group.jobs) == 1:
        return f"  {group.title}: {layout}"
    at_once = min(layout.at_once, len(group.jobs))
    return f"  {group.title}: {len(group.jobs)}, {at_once} at a time, each on {layout}"


def _inherits_no_failure(job: TrainingJob) -> bool:
    if job.first_task and (reason := RunState.of(job.first_task.folder).failure):
        record_failure(job.folder, reason)
        return False
    return True


@contextmanager
def _every(seconds: float, action: Callable[[], object], *, and_at_the_end: bool = False) -> Iterator[None]:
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
        if and_at_the_end:
            action()
