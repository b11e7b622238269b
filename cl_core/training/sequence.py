"""The one loop: for each task, begin, train, consolidate, evaluate and checkpoint."""

import copy
import math
import time
from enum import Enum, auto
from functools import partial

import torch
from torch import Tensor

from cl_core.data.scenario import Scenario, Task
from cl_core.errors import Diverged
from cl_core.experiment import Experiment
from cl_core.models.continual import ContinualModel
from cl_core.training.collectives import Collectives
from cl_core.training.evaluation import Evaluation
from cl_core.training.gradients import BatchGradient, images_that_fit
from cl_core.training.optimizer import TaskOptimizer
from cl_core.training.sharding import ShardedImages
from cl_core.training.state import Progress, Snapshot, under
from cl_core.training.work import ShardedWork

CPU = torch.device("cpu")
ALONE = Collectives()


class Next(Enum):
    CONTINUE = auto()
    CHECKPOINT = auto()
    STOP = auto()
    """Checkpoint, then stop."""


class Listener:
    """Hears what the loop does, on the first worker only. This one keeps nothing and never stops it."""

    def advanced(self, progress: Progress) -> Next:
        """Called after every step and every task."""
        return Next.CONTINUE

    def checkpoint(self, snapshot: Snapshot) -> None:
        """Called when `advanced` asks for it, and after every task."""

    def task_finished(self, progress: Progress, model: ContinualModel) -> None:
        """Called after a task's checkpoint, and again when a run resumes from it."""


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
    ) -> None:
        """`planned_tasks` is the length that the sequence first had, where tasks have been added since.

        `runs_at_once` is how many runs like this one share the device's memory.
        """
        self.experiment, self.scenario, self.collectives = experiment, scenario, collectives
        self.model = ContinualModel(experiment, planned_tasks or len(scenario.tasks), device)
        self.progress = Progress()
        self._optimizer: TaskOptimizer | None = None
        self._clock = time.monotonic()

        backbone, train = self.model.backbone, experiment.train
        processes = spare_cores if train.loader_processes == "auto" else train.loader_processes
        self._images = ShardedImages(self.model.reader(scenario, processes), collectives)
        fitting = train.micro_batch_size
        sharing = runs_at_once * (1 if device.type == "cuda" else collectives.size)
        fitting = images_that_fit(backbone, device, sharing) if fitting == "auto" else fitting
        self._gradient = BatchGradient(self.model.method, collectives, fitting, train.drop_patches)
        self._evaluation_batch = min(fitting, max(train.batch_size, 64))
        self._evaluation = Evaluation(self.model, scenario, self._images, self._evaluation_batch)

    def snapshot(self) -> Snapshot:
        optimizer = self._optimizer.state_dict() if self._optimizer else {}
        return Snapshot(copy.deepcopy(self.progress), self.model.state_dict() | under("optimizer", optimizer))

    def restore(self, snapshot: Snapshot) -> None:
        self.progress = copy.deepcopy(snapshot.progress)
        within_task = self.progress.step > 0
        self.model.restore(snapshot, self.scenario.tasks[: self.progress.task + within_task])
        if within_task:
            self._optimizer = TaskOptimizer(self.model.method, self.experiment.train)
            self._optimizer.load_state_dict(snapshot.part("optimizer"))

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

    def _learn(self, task: Task, listener: Listener) -> bool:
        method, progress = self.model.method, self.progress
        self._clock = time.monotonic()
        if progress.step == 0:
            progress.seconds.append(0.0)
            self.model.add_task(task)
            with torch.no_grad():
                method.eval().begin_task(task, self._work(task))
            trains = any(parameter.requires_grad for parameter in method.parameters())
            self._optimizer = TaskOptimizer(method, self.experiment.train) if trains else None
        if self._optimizer and not self._train(task, self._optimizer, listener):
            return False
        self._consolidate(task)
        self._require_finite_weights()
        self._evaluation.after(task, progress)
        progress.task, progress.step, self._optimizer = task.index + 1, 0, None
        self._checkpoint(listener)
        if self.collectives.rank == 0:
            listener.task_finished(progress, self.model)
        return True

    def _work(self, task: Task) -> ShardedWork:
        return ShardedWork(
            self.scenario.class_texts[task.classes.start : task.classes.stop],
            partial(self._images.sum_over, task.rows["train"], batch_size=self._evaluation_batch),
            self.collectives.compute_once,
            self.model.classifier_measure(task),
        )

    @torch.no_grad()
    def _consolidate(self, task: Task) -> None:
        method, work = self.model.method.eval(), self._work(task)
        method.end_task(task, work)
        self.model.fit_classifier(task, work, work.classifier_sums)

    def _train(self, task: Task, optimizer: TaskOptimizer, listener: Listener) -> bool:
        settings, progress = self.experiment.train, self.progress
        first_epoch, skip = divmod(progress.step, settings.steps_per_epoch(len(task.rows["train"])))
        self.model.method.train()
        for epoch in range(first_epoch, settings.epochs):
            for shard in self._images.epoch(task, self.experiment.seed, epoch, settings.batch_size, skip):
                losses = self._gradient.compute(shard, optimizer.parameters)
                optimizer.step(epoch)
                self._record(losses)
                if settings.evaluate_steps and (progress.step - 1) % settings.evaluate_steps == 0:
                    self._evaluation.within(task, progress)
                verdict = self._ask(listener)
                if verdict is not Next.CONTINUE:
                    self._require_finite_weights()
                    self._checkpoint(listener)
                if verdict is Next.STOP:
                    return False
            skip = 0
        return True

    def _record(self, losses: dict[str, Tensor]) -> None:
        """The one place where a step waits for the device, after all its work has been queued."""
        values = torch.stack(list(losses.values())).tolist()
        if not math.isfinite(sum(values)):
            raise Diverged(f"the loss is {sum(values)}")
        self.progress.step += 1
        for name, value in zip(losses, values, strict=True):
            self.progress.losses.setdefault(name, []).append(value)

    def _ask(self, listener: Listener) -> Next:
        return self.collectives.compute_once(lambda: listener.advanced(self.progress))

    def _require_finite_weights(self) -> None:
        if not all(value.isfinite().all() for value in self.model.method.weights().values()):
            raise Diverged("the weights are not finite")

    def _checkpoint(self, listener: Listener) -> None:
        started, self._clock = self._clock, time.monotonic()
        self.progress.seconds[-1] += self._clock - started
        if self.collectives.rank == 0:
            listener.checkpoint(self.snapshot())
