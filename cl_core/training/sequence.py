"""The one loop: for each task, begin, train each stage, consolidate, evaluate and checkpoint."""

import copy
import dataclasses
import time
import warnings
from collections.abc import Sequence
from enum import Enum, auto
from operator import attrgetter

import numpy as np
import torch

from cl_core.data.held_out import distinct, hold_out
from cl_core.data.progress import Report, unreported
from cl_core.data.scenario import Scenario, Task
from cl_core.data.text import some
from cl_core.errors import Diverged
from cl_core.methods.contract import Replay, Replaying
from cl_core.seeding import seeded
from cl_core.training import upgrade
from cl_core.training.collectives import Collectives
from cl_core.training.evaluation import Evaluation
from cl_core.training.experiment import Experiment
from cl_core.training.growth import require_able
from cl_core.training.loss_log import LossLog
from cl_core.training.model import ContinualModel
from cl_core.training.schedule import Schedule, Span
from cl_core.training.sharding import ShardedImages
from cl_core.training.state import Progress, Snapshot, under
from cl_core.training.step import TaskOptimizer, TrainingStep, images_that_fit
from cl_core.training.work import Work

CPU = torch.device("cpu")
ALONE = Collectives()
_NO_ROWS = np.zeros(0, np.int64)
_FEWEST_HELD_OUT = 12
"""In the first task. Small early tasks give more than their share, so that there are enough to calibrate on."""
STEPS_BETWEEN_LOGS = 10
"""On a GPU, where reading a loss makes the host wait. A stage's first and last steps are logged too."""


class Next(Enum):
    CONTINUE = auto()
    CHECKPOINT = auto()
    STOP = auto()
    """Checkpoint, then stop."""


class Listener:
    """The loop's callbacks, on the first worker only. This one stores nothing and never stops the loop."""

    def advanced(self, progress: Progress) -> Next:
        """Called after every step and every task. On a GPU, `progress.losses` may be a few steps behind."""
        return Next.CONTINUE

    def checkpoint(self, snapshot: Snapshot) -> None:
        """Called when `advanced` asks for it, and after every task."""

    def task_finished(self, progress: Progress, model: ContinualModel) -> None:
        """Called after a task's checkpoint, and again when a run resumes from it."""

    def warn(self, problem: str) -> None:
        """Called with what the user should know about the method's training."""
        warnings.warn(problem, stacklevel=2)


class Learner:
    def __init__(
        self,
        experiment: Experiment,
        scenario: Scenario,
        device: torch.device = CPU,
        collectives: Collectives = ALONE,
        spare_cores: int = 0,
        planned_tasks: int | None = None,
        runs_at_once: int = 1,
        report: Report = unreported,
        trained_in: str | None = None,
    ) -> None:
        """`planned_tasks` is the length that the sequence first had, where tasks have been added since.

        `runs_at_once` is how many runs like this one share the device's memory. `report` gets the progress of passes.
        `trained_in` is the precision that training began in.
        """
        require_able(experiment.method.name, scenario)
        self.report = report
        self.experiment, self.scenario, self.collectives = experiment, scenario, collectives
        self.model = ContinualModel(experiment, planned_tasks or len(scenario.tasks), device, trained_in)
        self.progress = Progress()
        self._optimizer: TaskOptimizer | None = None
        self._warned: set[str] = set()
        self._clock = time.monotonic()
        self._losses, self._verdict = LossLog(), Next.CONTINUE
        self._steps_between_logs = 1 if device.type == "cpu" else STEPS_BETWEEN_LOGS

        backbone, train = self.model.backbone, experiment.train
        processes = spare_cores if train.loader_processes == "auto" else train.loader_processes
        self._images = ShardedImages(self.model.reader(scenario, processes), collectives)
        fitting = train.micro_batch_size
        sharing = runs_at_once * (1 if device.type == "cuda" else collectives.size)
        fitting = images_that_fit(backbone, device, sharing) if fitting == "auto" else fitting
        self._step = TrainingStep(self.model.method, collectives, fitting, train.drop_patches)
        self._evaluation_batch = min(fitting, max(train.batch_size, 64))
        self._evaluation = Evaluation(self.model, scenario, experiment.data, self._images, self._evaluation_batch)

    def snapshot(self) -> Snapshot:
        optimizer = self._optimizer.state_dict() if self._optimizer else {}
        return Snapshot(self.progress.copy(), self.model.state_dict() | under("optimizer", optimizer))

    def restore(self, snapshot: Snapshot) -> None:
        self.progress = progress = copy.deepcopy(snapshot.progress)
        started = self.scenario.tasks[: progress.task + (progress.step > 0)]
        self.model.restore(snapshot, started)
        upgrade.count_steps(progress, (self.schedule(task).steps for task in started))
        if progress.step:
            self._start_stage(self.schedule(started[-1]).span_at(progress.step - 1))
            assert self._optimizer
            self._optimizer.load_state_dict(snapshot.part("optimizer"))

    def schedule(self, task: Task) -> Schedule:
        """With the images that the method replays now, so an earlier task's may have had other steps in an epoch."""
        images = len(self._with_replay(task)[0].rows["train"])
        with self.model.seeded("stages", task.index):
            return Schedule.of(task, self.experiment.train, self.model.method.stages(task), images)

    def run(self, listener: Listener | None = None, through_task: int | None = None) -> bool:
        """Learn the remaining tasks, or those up to `through_task`. Returns False if the listener stopped it."""
        listener = listener or Listener()
        tasks = self.scenario.tasks[self.progress.task : through_task]
        if self.progress.task and not self.progress.step and self.collectives.rank == 0:
            listener.task_finished(self.progress, self.model)
        for task in tasks:
            try:
                if not self._learn(task, listener):
                    return False
            except Diverged as error:
                raise Diverged(f"{error} at task {task.index + 1}, step {self.progress.step + 1}") from None
            if task is not tasks[-1] and self._ask(listener) is Next.STOP:
                return False
        return True

    def add_to_classifier(self, rows: np.ndarray) -> None:
        """Fit the closed-form classifier to more images, of any labels, and leave the method as it is."""
        with self.model.between_steps("classifier"):
            self._work(Task(0, range(len(self.scenario.class_names)), {"train": rows}), rows).fit_classifier()

    def learn_test_images(self) -> None:
        """After the last task: with `data.learn_all`, learn the test images that were cut from the source."""
        if not len(rows := self.scenario.learned_last()):
            return
        task = Task(1, self.scenario.tasks[0].classes, {"train": rows})
        work = self._work(task, rows)
        with self.model.between_steps("classifier") as method:
            if method.takes_any_labels and not method.stages(task):
                method.end_task(task, work)
            work.fit_classifier()

    def _learn(self, task: Task, listener: Listener) -> bool:
        model, progress = self.model, self.progress
        self._clock = time.monotonic()
        if progress.step == 0:
            progress.seconds.append(0.0)
            model.add_task(task)
            with model.between_steps("begin", task.index) as method:
                method.begin_task(task, self._work(task))
            if spans := (schedule := self.schedule(task)).spans:
                self._start_stage(spans[0], task)
            trains = len(spans) > 1 or bool(self._optimizer and self._optimizer.parameters)
            progress.steps.append(schedule.steps if trains else 0)
        if not self._train(task, listener):
            return False
        rows = task.rows["train"]
        # Weights that came from an earlier model have seen the same images as steps would.
        has_trained = progress.steps[-1] or (self.scenario.held_out is not None and not model.backbone.is_unchanged())
        untrained = rows[~np.isin(rows, self._in_steps(task).rows["train"])] if has_trained else rows
        model.method.current_stage, work = None, self._work(task, untrained)
        with model.between_steps("end", task.index) as method:
            method.end_task(task, work)
        with model.backbone.unchanging():
            with model.between_steps("evaluation", task.index):
                work.fit_classifier()
                self._require_finite_weights()
                started = time.monotonic()
                self._evaluation.after(task, progress)
                progress.evaluation_seconds += time.monotonic() - started
            progress.task, progress.step, self._optimizer = task.index + 1, 0, None
            self._checkpoint(listener)
            if self.collectives.rank == 0:
                listener.task_finished(progress, model)
        return True

    def _train(self, task: Task, listener: Listener) -> bool:
        settings, progress, schedule = self.experiment.train, self.progress, self.schedule(task)
        while progress.step < progress.steps[-1]:
            span, tests_every = schedule.span_at(progress.step), settings.evaluate_steps
            if progress.step == span.steps.start > 0:
                self._start_stage(span, task)
            assert self._optimizer
            self.model.method.train()
            # A test needs the loader, so the steps are read up to the next one.
            tested_step = -(-progress.step // tests_every) * tests_every if tests_every else span.steps.stop
            steps = range(progress.step, min(span.steps.stop, tested_step + 1))
            in_epochs, replayed = self._with_replay(task)
            shards = self._images.steps(in_epochs, self.experiment.seed, settings, steps, replayed)
            for step, shard in zip(steps, shards, strict=True):
                logs = step == steps[-1] or (step - span.steps.start) % self._steps_between_logs == 0
                with self.model.seeded("step", task.index, step):
                    self._losses.add(self._step(shard, self._optimizer, schedule.learning_rate(step)), progress)
                    if logs:
                        self._losses.read(progress)
                    if step == tested_step:
                        self._evaluation.within(task, progress)
                self._watch_method(span, listener)
                verdict = self._ask(listener, may_wait=logs)
                if verdict is not Next.CONTINUE:
                    self._losses.read(progress)
                    with self.model.backbone.unchanging():
                        self._require_finite_weights()
                        self._checkpoint(listener)
                if verdict is Next.STOP:
                    return False
        return True

    def _start_stage(self, span: Span, task: Task | None = None) -> None:
        """Without a `task`, the stage is being resumed, and has had its `begin_stage`."""
        method = self.model.method
        method.current_stage = span.stage
        if task:
            with self.model.between_steps("stage", task.index, span.steps.start):
                method.begin_stage(task, self._work(task))
        earlier = self._optimizer.state_dict() if self._optimizer and span.stage.keeps_optimizer else {}
        self._optimizer = TaskOptimizer(method, self.experiment.train, span.stage.lr_scale)
        if kept := {name: value for name, value in earlier.items() if name.rpartition(".")[0] in self._optimizer.names}:
            self._optimizer.load_state_dict(kept)
        if task:
            self.progress.without_gradient = list(self._optimizer.names)

    def _work(self, task: Task, untrained: np.ndarray = _NO_ROWS) -> Work:
        return Work(self.model, self.scenario, task, untrained, self._images, self._evaluation_batch, self.report)

    def _with_replay(self, task: Task) -> tuple[Task, Sequence[int]]:
        """The task with the images of an epoch, and the rows that join each batch."""
        task, method = self._in_steps(task), self.model.method
        rows, in_epochs = method.replay() if isinstance(method, Replaying) else Replay(())
        if task.online or not in_epochs:
            return task, list(rows)
        return dataclasses.replace(task, rows={"train": np.append(task.rows["train"], np.array(rows, np.int64))}), ()

    def _in_steps(self, task: Task) -> Task:
        """The task without the images that are held out for calibration, and without their copies."""
        rows, share = task.rows["train"], self.experiment.calibration.held_out
        if self.scenario.held_out is not None:
            return dataclasses.replace(task, rows={"train": rows[~np.isin(rows, self.scenario.held_out)]})
        if not (share and self.model.calibration.size):
            return task
        firsts, _ = distinct(twins := self.scenario.table.twins_of(rows))
        share = max(share, _FEWEST_HELD_OUT / (task.index + 1) / len(firsts))
        with seeded(self.experiment.seed, "held out", task.index):
            held_out = hold_out(torch.from_numpy(self.scenario.labels[rows[firsts]]), share, leaving=4)
        return dataclasses.replace(task, rows={"train": rows[~np.isin(twins, twins[firsts[held_out.numpy()]])]})

    def _watch_method(self, span: Span, listener: Listener) -> None:
        """After a step, pass on its warnings. At a stage's end, name the parameters that it never reached."""
        progress, method, problems = self.progress, self.model.method, self._step.warnings
        unused = [name for name in progress.without_gradient if method.get_parameter(name).grad is None]
        progress.without_gradient = unused if progress.step in span.steps else []
        if unused and progress.step not in span.steps:
            problems.add(
                f"{some(unused)} got no gradient in task {progress.task + 1}, stage {span.stage.name!r}, and did not "
                "train. Use it in `forward`, or freeze it."
            )
        for problem in sorted(problems - self._warned) if self.collectives.rank == 0 else ():
            listener.warn(problem)
        self._warned |= problems

    def _ask(self, listener: Listener, may_wait: bool = True) -> Next:
        """The listener's verdict. Telling other workers waits for the device, so it is held until that `may_wait`."""
        if self.collectives.rank == 0:
            self._verdict = max(self._verdict, listener.advanced(self.progress), key=attrgetter("value"))
        if self.collectives.size > 1 and not may_wait:
            return Next.CONTINUE
        verdict, self._verdict = self._verdict, Next.CONTINUE
        return self.collectives.compute_once(lambda: verdict)

    def _require_finite_weights(self) -> None:
        if not all(value.isfinite().all() for value in self.model.method.weights().values()):
            raise Diverged("the weights are not finite")

    def _checkpoint(self, listener: Listener) -> None:
        started, self._clock = self._clock, time.monotonic()
        self.progress.seconds[-1] += self._clock - started
        if self.collectives.rank == 0:
            listener.checkpoint(self.snapshot())
