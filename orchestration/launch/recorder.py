"""The first worker's listener: it decides when to checkpoint or stop, and publishes the run's position."""

import time
from contextlib import suppress
from typing import Any

from cl_core.training.model import ContinualModel
from cl_core.training.sequence import Learner, Listener, Next
from cl_core.training.state import Progress, Snapshot
from orchestration.config.precision import precision_change
from orchestration.config.schema import Config
from orchestration.launch.artifacts import write_prediction_time, write_results, write_task
from orchestration.launch.training_job import TrainingJob
from orchestration.storage.checkpoints import Checkpoints
from orchestration.storage.record import LIVE, PROGRESS, RECORD, TASK_METRICS, read_record, task_folder


class Recorder(Listener):
    def __init__(self, job: TrainingJob, config: Config, learner: Learner) -> None:
        self.job, self.config, self.learner = job, config, learner
        self._tasks = learner.scenario.tasks
        self.checkpoints = Checkpoints(job.folder)
        self._live = job.folder.read_json(LIVE) or {"lines": []}  # a retry adds to the lines so far
        self._tasks_at_start = 0
        self._precision = learner.model.precision
        self._last_checkpoint = self._last_beat = time.monotonic()

    def starting_point(self) -> Snapshot | None:
        """Load the job's newest checkpoint, or else that of its shared first task."""
        snapshot = self.checkpoints.load(self.warn, delete_damaged=True)
        if snapshot and snapshot.progress.task < len(self._tasks):
            self._say(f"resuming at task {snapshot.progress.task + 1}, step {snapshot.progress.step}")
        if not snapshot and self.job.first_task:
            snapshot = Checkpoints(self.job.first_task.folder).load(self.warn)
        if snapshot:
            self._tasks_at_start = snapshot.progress.task
            self.job.folder.write_json(PROGRESS, vars(snapshot.progress), indent=None)
        self._record_precision(trains=not snapshot or snapshot.progress.task < len(self._tasks))
        self._last_checkpoint = time.monotonic()
        return snapshot

    def _record_precision(self, trains: bool) -> None:
        """Store the precision in the record, and warn if it is not the one that training began in."""
        if (record := read_record(self.job.folder)) is None:  # a shared first task has none
            return
        earlier = record.get("precision")
        if not trains:
            self._precision = earlier or self._precision
        elif earlier != self._precision:
            if change := precision_change(self.config, earlier, self.learner.model):
                self.warn(change)
            self.job.folder.write_json(RECORD, record | {"precision": self._precision})

    def advanced(self, progress: Progress) -> Next:
        now = time.monotonic()
        if beat := self._beat_is_due():
            self._publish(progress)
        if (beat or self.job.folder.local) and self.job.should_stop():  # a remote look costs a request
            return Next.STOP
        return Next.CHECKPOINT if now - self._last_checkpoint >= self.config.train.checkpoint_seconds else Next.CONTINUE

    def in_a_pass(self, what: str, done: float, total: float | None) -> None:
        if not self._beat_is_due():
            return
        progress = self.learner.progress
        if len(self._tasks) == 1 and not self.job.label:  # whose passes take longer than its steps
            self._write_live(self._live | {"pass": [what, done, total]})
        elif total and progress.steps[progress.task :] == [0]:  # a task with no step is as far as its first pass
            self._live["tasks_done"] = max(self._live.get("tasks_done", 0), progress.task + done / total)
            self._write_live(self._live)

    def checkpoint(self, snapshot: Snapshot) -> None:
        self.checkpoints.save(snapshot)
        self.job.folder.write_json(PROGRESS, vars(snapshot.progress), indent=None)
        self._last_checkpoint = time.monotonic()

    def task_finished(self, progress: Progress, model: ContinualModel) -> None:
        if progress.task > self._tasks_at_start:
            self._say(self._task_line(progress))
        # What is stored about a shared task can depend on a trial's own settings, so each trial stores it.
        if not self.job.shared and not task_folder(self.job.folder, progress.task).has(TASK_METRICS):
            for warning in write_task(self.job.folder, self.config, self.learner):
                self.warn(warning)
        self._publish(progress)

    def baseline_listener(self) -> Listener:
        """Lets the frozen baseline be stopped between tasks. It is short, so resuming starts it again."""
        job = self.job
        self._say("testing the frozen backbone, as a baseline")

        class StopOnRequest(Listener):
            def advanced(self, progress: Progress) -> Next:
                return Next.STOP if job.should_stop() else Next.CONTINUE

        return StopOnRequest()

    def finish(self, frozen: Progress | None) -> None:
        """Write the results, if the job has trained the run's last task."""
        if not self.job.through_task:
            if self.job.times_prediction:
                write_prediction_time(self.job.folder, self.learner)
            write_results(self.job.folder, self.learner, self._precision, frozen)
            self.checkpoints.keep_newest(1)

    def _task_line(self, progress: Progress) -> str:
        figures = progress.scores()["test"].figures()
        forgetting = "" if figures["forgetting"] is None else f"  forgetting {figures['forgetting']:5.2f}"
        return (
            f"task {progress.task}/{len(self._tasks)}  accuracy {figures['final_accuracy']:6.2f}"
            f"{forgetting}  ({progress.seconds[-1]:.0f} s)"
        )

    def _publish(self, progress: Progress) -> None:
        self._live["tasks_done"] = progress.task
        if progress.step:
            self._live["tasks_done"] += progress.step / (progress.steps[-1] + 1)
        self._write_live(self._live)

    def _beat_is_due(self) -> bool:
        return time.monotonic() - self._last_beat >= (0.5 if self.job.folder.local else 3)

    def _write_live(self, live: dict[str, Any]) -> None:
        with suppress(OSError):  # storage that is briefly away costs one update of the display
            self.job.folder.write_json(LIVE, live, durable=False)
        self._last_beat = time.monotonic()

    def _say(self, line: str) -> None:
        self._live["lines"].append(line)
        self.job.folder.write_json(LIVE, self._live, durable=False)

    def warn(self, problem: str) -> None:
        if f"warning: {problem}" not in self._live["lines"]:
            self._say(f"warning: {problem}")
