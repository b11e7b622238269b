"""One command's hold on a study's folder: its lease, its terminal, its launcher and its MLflow run."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property

from cl_core.errors import InputError
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.devices import Layout
from orchestration.errors import Interrupted, TrainingFailed
from orchestration.launch.in_process import InProcess
from orchestration.launch.on_ray import OnRay
from orchestration.launch.progress_view import ProgressView
from orchestration.launch.training_job import JobGroup, StopRequest, TrainingJob
from orchestration.storage.folder import Folder
from orchestration.storage.record import FAILURE, LIVE, STOP, RunState, record_failure
from orchestration.storage.record_types import Kind
from orchestration.storage.store import Store
from orchestration.studies.checks import check_trials, existing_record
from orchestration.studies.contents import run_files
from orchestration.studies.deletion import Deletion, carry_out
from orchestration.studies.trial import CheckedTrial, Trial
from orchestration.tracking.tracker import Tracker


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
        self._overwrites = False
        self.anew = False
        """Whether what is stored will be deleted, once the first round has passed its checks."""

    @cached_property
    def _launcher(self) -> InProcess | OnRay:
        self._log.parent.mkdir(parents=True, exist_ok=True)
        return (
            InProcess(self._log) if self.no_ray else OnRay(self.root, self._log, self._cleanup, self.terminal.progress)
        )

    def check(self, trials: Sequence[Trial]) -> list[CheckedTrial]:
        return check_trials(trials, self.terminal.warn, anew=self.anew, accept_changed_code=self.accepts_changed_code)

    def stored(self, kind: type[Kind]) -> Kind | None:
        """The study's record, unless it starts anew."""
        return None if self.anew else existing_record(self.root, kind)

    def unfinished(self, groups: list[JobGroup]) -> list[JobGroup]:
        return [replace(group, jobs=jobs) for group in groups if (jobs := list(filter(self._is_due, group.jobs)))]

    def place(self, groups: list[JobGroup]) -> list[Layout]:
        """Lay each group out on the devices. Refuses devices that do not suffice, and nodes that could not train."""
        layouts = [self._launcher.layout(group.config, group.started_among, len(group.jobs)) for group in groups]
        if groups and not self._attempted:
            self._launcher.check([job for group in groups for job in group.jobs])
        self._require_lease()
        return layouts

    def launch(self, groups: list[JobGroup], layouts: list[Layout]) -> None:
        """Train the groups one after another, while showing their progress and filling MLflow."""
        if not groups:
            return
        if not self._attempted:
            self.root.delete(STOP)
            self.root.delete_partial_files()
            self.tracker.load_library()
            self.terminal.progress(f"Training {self.name} {self._launcher.place}. Log: {self.terminal.path(self._log)}")
        for group, layout in zip(groups, layouts, strict=True):
            self.terminal.progress(_describe(group, layout))
            for job in group.jobs:
                job.folder.delete(FAILURE)
                job.folder.delete(LIVE)
                self._attempted.add(job.folder)
        jobs, stop = [job for group in groups for job in group.jobs], StopRequest(self.root)
        try:
            with self._watching(jobs, stop):
                self._launcher.start()
                with stop.on_signals():
                    for group, layout in zip(groups, layouts, strict=True):
                        if ready := [job for job in group.jobs if _inherits_no_failure(job) and job.should_start()]:
                            self._launcher.run([replace(job, lease=self._lease) for job in ready], layout)
            self._require_lease()
            if stop.made_at is not None:
                again = "the same command without --overwrite" if self._overwrites else "the same command"
                raise Interrupted(f"Stopped. Continue with {again}, or: {self.store.command('resume', self.name)}")
        except BaseException:
            self.tracker.sync(final=True)
            raise
        for job in jobs:
            if not job.is_done():
                record_failure(job.folder, f"it ended early (see {self.terminal.path(self._log)})")

    def delete_earlier(self, deletion: Deletion | None, trials: list[CheckedTrial]) -> None:
        """Make room for the first trials of a study that starts anew."""
        doomed = set(deletion.files if deletion else ())
        folders = [trial.folder for trial in trials if trial.folder not in doomed]  # a link goes whole
        if taken := [folder for folder in folders if not doomed.issuperset(run_files(folder))]:
            raise InputError(f"{taken[0]} is not a part of {self.name}, so --overwrite does not delete it. Move it.")
        if deletion:
            carry_out(self.store, [deletion], self.terminal.warn)
            what = "runs of these recipes" if deletion.remaining else self.name
            self.terminal.say(f"Deleted the earlier {what}.")
        self.anew, self._overwrites = False, True

    def _require_lease(self) -> None:
        if not self.root.has(self._lease):
            raise TrainingFailed(
                f"This command lost its lease on {self.root}, so it has stopped. Another may have taken over while "
                f"it was suspended or cut off: see `{self.store.command('status')}`."
            )

    def _is_due(self, job: TrainingJob) -> bool:
        """Whether to train it now. A job that failed is tried again by the next command, not by this one."""
        return not (job.is_done() or (job.folder in self._attempted and job.folder.has(FAILURE)))

    @contextmanager
    def _watching(self, jobs: list[TrainingJob], stop: StopRequest) -> Iterator[None]:
        bar = ProgressBar(self.terminal.console, seconds_between_lines=30)
        view = ProgressView(self.terminal, bar, jobs, stop)
        with bar, _every(0.3, view.update, and_at_the_end=True), _every(3, self.tracker.sync):
            yield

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
