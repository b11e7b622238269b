"""A method and its classifier as one model that grows by tasks."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

import torch
from torch import Tensor

from cl_core.classifiers import CLASSIFIERS, Classifier
from cl_core.classifiers.calibration import Calibration
from cl_core.classifiers.class_sums import with_empty_classes, without_classes
from cl_core.classifiers.drift import drift_map, drift_sums
from cl_core.classifiers.sample import Candidates
from cl_core.data.batches import Batch, BatchReader
from cl_core.data.scenario import Scenario, Task
from cl_core.data.transforms import Transform
from cl_core.errors import InputError
from cl_core.methods.contract import Method, Report, TaskWork
from cl_core.seeding import random_for, seeded_hook
from cl_core.training.experiment import Experiment
from cl_core.training.growth import GrowingMethod, PreviousMethod
from cl_core.training.state import Snapshot, part_of, under
from cl_core.training.step import scales_by_name


class ContinualModel:
    def __init__(self, experiment: Experiment, task_count: int, device: torch.device) -> None:
        self.seed, self.device, self.task_count = experiment.seed, device, task_count
        build = partial(GrowingMethod, experiment, task_count, device)
        self._growing, self._previous = build(), PreviousMethod(build)
        self.method, self.dtype = self._growing.method, self._growing.dtype
        self.backbone = self.method.backbone
        self.transform = Transform(experiment.images, self.backbone.image_size)
        self.mean_and_std = experiment.images.mean_and_std(self.backbone.mean, self.backbone.std)
        self.classifier: Classifier | None = None
        if (name := experiment.classifier) in CLASSIFIERS:
            self.classifier = CLASSIFIERS[name](getattr(experiment, name), self.seed)
        self.calibration = Calibration(experiment.calibration, self.classifier)
        self._drift_shrinkage = experiment.gaussian.drift_shrinkage
        self._follows_drift = bool(self.classifier and self.classifier.follows_drift)

    def reader(self, scenario: Scenario, processes: int = 0) -> BatchReader:
        """Reads the scenario's images as this model takes them."""
        return BatchReader(scenario, self.transform, self.mean_and_std, self.device, self.dtype, processes)

    def seeded(self, *purpose: int | str) -> AbstractContextManager[None]:
        """Seed the draws that the method makes within the block."""
        return seeded_hook(self.device, self.seed, *purpose)

    @contextmanager
    def between_steps(self, *purpose: int | str) -> Iterator[Method]:
        """The method, for a hook outside a step: seeded, in evaluation mode and without gradients."""
        self.method.zero_grad()
        with torch.no_grad(), self.seeded(*purpose):
            yield self.method.eval()
        self._growing.settle()

    def add_task(self, task: Task) -> None:
        """Start a task: remember the weights from before it where they are needed, and create its parameters."""
        if task.index and (self.method.keeps_previous or (self._follows_drift and not self.method.caches_features)):
            self._previous.remember(self._growing.tasks, self.method.weights())
        self.grow(task)
        self._offer_previous()

    def grow(self, task: Task) -> None:
        """Create a task's parameters, and refuse it if it could not train. Enough to check a model before a run."""
        self._growing.add(task)
        trained = [name for stage in self.method.stages(task) for name in scales_by_name(self.method, stage.lr_scale)]
        if len(task.classes) == 1 and trained:
            raise InputError(
                f"Task {task.index + 1} has a single class. A task is trained by telling its classes apart, so its "
                "loss would be zero and nothing would be learned. Lower data.tasks until every task has two."
            )

    def classifier_measure(self, task: Task) -> Callable[[Batch, Tensor], dict[str, Tensor]]:
        """What the classifier needs summed over the task, from a batch and its final features."""
        counts = self.classifier.state.get("counts", torch.zeros(0)) if self.classifier else torch.zeros(0)
        classes = max(task.classes.stop, len(counts))  # updates may have given the classifier classes of its own
        random = random_for(self.seed, "calibration", int(counts.sum()))
        candidates = Candidates(task.rows["train"], self.calibration.size, random)

        def measure(batch: Batch, features: Tensor) -> dict[str, Tensor]:
            if not self.classifier:
                return {}
            sums = self.classifier.sums(features, batch.labels, classes)
            if self.calibration.size:
                own = self.calibration.sums(features, batch.labels, classes)
                own |= candidates.sums(batch.rows, features, batch.labels, self.method.exposure(batch))
                sums |= {f"calibration.{name}": value for name, value in own.items()}
            if self._follows_drift and task.index and self.method.caches_features:
                return sums | drift_sums(self.method.features_before(batch), features)
            if self._follows_drift and self._previous.weights:  # with no weights, nothing can have drifted
                return sums | drift_sums(self._previous.method()(batch).features, features)
            return sums

        return measure

    def fit_classifier(self, task: Task, work: TaskWork, sums: dict[str, Tensor] | None = None) -> None:
        """End a task by fitting the classifier to the `sums` of `classifier_measure`, or to those of a new pass."""
        if self.classifier:
            measure = self.classifier_measure(task)
            sums = sums or work.sum_over_task(lambda batch: measure(batch, self.method(batch).features))
            self.classifier.state = work.compute_once(partial(self.classifier.fitted, sums))
            if "drift.inputs" in sums:
                self.calibration.move(*work.compute_once(partial(drift_map, sums, self._drift_shrinkage)))
            self.calibration.add(part_of(sums, "calibration"), self.dtype)
        self._previous.remember([], {})
        self._offer_previous()

    def insert_classes(self, first: int, count: int) -> None:
        """Make room for the method's next classes, ahead of those that only the classifier knows."""
        if self.classifier and first < len(self.classifier.state["counts"]):
            self.classifier.state |= with_empty_classes(self.classifier.state, first, count)
            self.calibration.insert_classes(first, count)

    def remove_classes(self, labels: list[int]) -> None:
        """Drop these classes' statistics, and solve the classifier again. The others keep their labels."""
        with self.between_steps("remove") as method:
            method.remove_classes(labels)
        if self.classifier:
            rest = without_classes(self.classifier.state, labels)
            self.classifier.state |= rest
            self.classifier.state = self.classifier.fitted({name: 0 * value for name, value in rest.items()})
            self.calibration.remove_classes(labels)

    def scores(self, batch: Batch) -> Tensor:
        """Logits (n, all classes seen). No task is named."""
        return self.classify(self.method(batch).features)

    def classify(self, features: Tensor) -> Tensor:
        return (self.classifier or self.method).scores(features)

    def report(self) -> Report:
        with self.seeded("report", len(self._growing.tasks)):
            return self.method.report()

    @property
    def trained_parameters(self) -> int:
        """The number of values that were trainable in any task so far."""
        return sum(self._growing.ever_trainable.values())

    def weights(self, *, compact: bool = False) -> dict[str, Tensor]:
        """What prediction needs, without the statistics that only further tasks need."""
        fitted = {name: self.classifier.state[name] for name in self.classifier.WEIGHTS} if self.classifier else {}
        fitted = self.classifier.compacted(fitted) if self.classifier and compact else fitted
        return under("method", self.method.weights()) | under("classifier", fitted)

    def prediction_state(self) -> dict[str, Tensor]:
        """The part of `state_dict` that `restore` needs for predicting and rejecting."""
        names = ("temperature", "known_novelty", "centre", "whitening", "directions")
        calibration = {name: value for name, value in self.calibration.state.items() if name in names}
        return self.weights() | under("trainable", self._growing.trainable_state()) | under("calibration", calibration)

    def state_dict(self) -> dict[str, Tensor]:
        return (
            under("method", self.method.state_dict())
            | under("trainable", self._growing.trainable_state())
            | under("classifier", self.classifier.state if self.classifier else {})
            | under("calibration", self.calibration.state)
            | under("before", self._previous.weights)
        )

    def restore(self, snapshot: Snapshot, tasks: list[Task]) -> None:
        """Take the state of a snapshot that was made within or after the last of `tasks`."""
        for task in tasks:
            self._growing.add(task)
        self._growing.restore_trainable(snapshot.part("trainable"))
        self.method.load_state_dict(snapshot.part("method"))
        if self.classifier:
            self.classifier.state = snapshot.part("classifier")
        self.calibration.state = snapshot.part("calibration")
        self._previous.remember(self._growing.tasks[:-1] if snapshot.progress.step else [], snapshot.part("before"))
        self._offer_previous()

    def _offer_previous(self) -> None:
        if self.method.keeps_previous:  # past `nn.Module`, which would make it a submodule
            vars(self.method)["previous"] = self._previous.method() if self._previous.tasks else None
