"""The first worker's listener: it writes what happens into the run's folder."""

import time
from dataclasses import asdict
from statistics import fmean

import safetensors.torch
from torch import Tensor

from cl_core.data.scenario import Scenario, Task
from cl_core.models.continual import ContinualModel
from cl_core.training.sequence import Learner, Listener, Next
from cl_core.training.state import Progress, Snapshot
from orchestration.config.schema import Config
from orchestration.launch.job import Job
from orchestration.model.saving import describe_model, write_model
from orchestration.storage.checkpoints import Checkpoints
from orchestration.storage.record import FORMAT, KEPT_MODEL, LIVE, MODEL, PROGRESS, RESULTS, TASK_METRICS, task_folder


class Recorder(Listener):
    def __init__(self, job: Job, config: Config, scenario: Scenario) -> None:
        self.job, self.config, self.scenario = job, config, scenario
        self.checkpoints = Checkpoints(job.folder)
        self._live = job.folder.read_json(LIVE) or {"lines": []}  # a retry adds to the lines so far
        self._tasks_at_start = 0
        self._last_checkpoint = self._last_beat = time.monotonic()

    def starting_point(self) -> Snapshot | None:
        snapshot = self.checkpoints.load(self._warn, delete_damaged=True)
        if snapshot and snapshot.progress.task < len(self.scenario.tasks):
            self._say(f"resuming at task {snapshot.progress.task + 1}, step {snapshot.progress.step}")
        if not snapshot and self.job.opening:
            snapshot = Checkpoints(self.job.opening.folder).load(self._warn)
        if snapshot:
            self._tasks_at_start = snapshot.progress.task
            self.job.folder.write_json(PROGRESS, asdict(snapshot.progress))
        self._last_checkpoint = time.monotonic()
        return snapshot

    def advanced(self, progress: Progress) -> Next:
        now = time.monotonic()
        beat = now - self._last_beat >= (0.5 if self.job.folder.local else 3)
        if beat:
            self._publish(progress)
        if (beat or self.job.folder.local) and self.job.should_stop():  # a remote look costs a request
            return Next.STOP
        return Next.CHECKPOINT if now - self._last_checkpoint >= self.config.train.checkpoint_seconds else Next.CONTINUE

    def checkpoint(self, snapshot: Snapshot) -> None:
        self.checkpoints.save(snapshot)
        self.job.folder.write_json(PROGRESS, asdict(snapshot.progress))
        self._last_checkpoint = time.monotonic()

    def task_finished(self, progress: Progress, model: ContinualModel) -> None:
        if progress.task > self._tasks_at_start:
            self._say(self._task_line(progress))
        # What is stored about a shared task can depend on a trial's own settings, so each trial stores it.
        if not self.job.shared and not task_folder(self.job.folder, progress.task).has(TASK_METRICS):
            self._store_task(progress, model)
        self._publish(progress)

    def finish(self, learner: Learner) -> None:
        if self.job.through_task:
            return
        scores = learner.progress.scores()
        results = {
            "format": FORMAT,
            **scores["test"].summary(),
            "validation": scores["validation"].summary() if "validation" in scores else None,
            "tasks": [[self.scenario.class_names[label] for label in task.classes] for task in self.scenario.tasks],
            "test_images": learner.progress.sizes["test"],
            "steps": [self._steps_in(task) for task in self.scenario.tasks],
            "seconds": learner.progress.seconds,
            "new_task_loss": self._new_task_loss(learner.progress),
            "trained_parameters": sum(value.numel() for value in learner.model.method.weights().values()),
            "state_bytes": sum(value.nbytes for value in learner.model.state_dict().values()),
            "workers": learner.collectives.size,
            "device": learner.model.device.type,
        }
        self.job.folder.write(MODEL, _serialise(learner.model.weights()))
        write_model(self.job.folder / KEPT_MODEL, learner.model, describe_model(learner))
        self.job.folder.write_json(RESULTS, results)
        self.checkpoints.keep_newest(1)

    def _store_task(self, progress: Progress, model: ContinualModel) -> None:
        folder, report = task_folder(self.job.folder, progress.task), model.method.report()
        tasks_left, keep = len(self.scenario.tasks) - progress.task, self.config.keep_covariances
        folder.write("weights.safetensors", _serialise(model.weights()))
        for name, tensors in report.statistics.items() if keep == "all" or tasks_left < keep else ():
            folder.write(f"{name}.safetensors", _serialise(tensors))
        matrices = {split: scores.accuracy_matrix for split, scores in progress.scores().items()}
        for name, document in (report.documents | {"accuracy_matrix": matrices}).items():
            folder.write_json(f"{name}.json", document)
        metrics = report.metrics | {"seconds": progress.seconds[-1]}
        for split, scores in progress.scores().items():
            metrics |= {f"{split}/{name}": value for name, value in scores.figures().items() if value is not None}
            row = enumerate(scores.accuracy_matrix[-1], start=1)
            metrics |= {f"{split}_by_task/{number:03d}": accuracy for number, accuracy in row}
        folder.write_json(TASK_METRICS, metrics)
        for warning in report.warnings if tasks_left else ():
            self._warn(warning)

    def _steps_in(self, task: Task) -> int:
        return self.config.train.epochs * self.config.train.steps_per_epoch(len(task.rows["train"]))

    def _new_task_loss(self, progress: Progress) -> float | None:
        """How well tasks after the first were fitted: the mean cross-entropy of their last epochs."""
        train, losses, end, means = self.config.train, progress.losses.get("cross_entropy", []), 0, []
        for task in self.scenario.tasks:
            steps = train.steps_per_epoch(len(task.rows["train"]))
            end += train.epochs * steps
            if task.index and end <= len(losses):
                means.append(fmean(losses[end - steps : end]))
        return fmean(means) if means else None

    def _task_line(self, progress: Progress) -> str:
        figures = progress.scores()["test"].figures()
        forgetting = "" if figures["forgetting"] is None else f"  forgetting {figures['forgetting']:5.2f}"
        return (
            f"task {progress.task}/{len(self.scenario.tasks)}  accuracy {figures['final_accuracy']:6.2f}"
            f"{forgetting}  ({progress.seconds[-1]:.0f} s)"
        )

    def _publish(self, progress: Progress) -> None:
        self._live["tasks_done"] = progress.task
        if progress.step:
            self._live["tasks_done"] += progress.step / (self._steps_in(self.scenario.tasks[progress.task]) + 1)
        self.job.folder.write_json(LIVE, self._live, durable=False)
        self._last_beat = time.monotonic()

    def _say(self, line: str) -> None:
        self._live["lines"].append(line)
        self.job.folder.write_json(LIVE, self._live, durable=False)

    def _warn(self, problem: str) -> None:
        if f"warning: {problem}" not in self._live["lines"]:
            self._say(f"warning: {problem}")


def _serialise(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: t.contiguous() for name, t in tensors.items()}, {"format": str(FORMAT)})
