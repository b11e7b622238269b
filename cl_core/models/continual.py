"""A method and its classifier as one model that grows by tasks."""

import copy
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from cl_core.data.batches import Batch, BatchReader
from cl_core.data.scenario import Scenario, Task
from cl_core.data.transforms import Transform
from cl_core.errors import InputError
from cl_core.experiment import Experiment
from cl_core.methods import find_method
from cl_core.methods.contract import Method, TaskWork
from cl_core.models.drift import drift_sums
from cl_core.models.gaussian import GaussianClassifier
from cl_core.models.loading import load_backbone
from cl_core.models.ridge import RidgeClassifier
from cl_core.precision import uses_bf16
from cl_core.seeding import seeded
from cl_core.training.state import Snapshot, under


class ContinualModel:
    def __init__(self, experiment: Experiment, task_count: int, device: torch.device) -> None:
        self.seed, self.device, self.task_count = experiment.seed, device, task_count
        self.dtype = torch.float64 if experiment.train.precision == "float64" else torch.float32
        self.backbone = load_backbone(experiment.backbone)
        self.backbone.bf16 = uses_bf16(experiment.train.precision, device)
        if experiment.train.compile:
            self.backbone.compile_blocks()
        if experiment.train.drop_patches and self.backbone.rope is not None:
            raise InputError("train.drop_patches does not work with this backbone's rotary positions. Set it to 0.")
        with seeded(self.seed, "method"):
            self.method = find_method(experiment.method.name)(experiment.method, self.backbone, task_count)
        self.method.to(device, self.dtype)
        self.transform = Transform(experiment.images, self.backbone.image_size)
        self.mean_and_std = experiment.images.mean_and_std(self.backbone.mean, self.backbone.std)
        self.classifier: GaussianClassifier | RidgeClassifier | None = None
        if experiment.classifier == "gaussian":
            self.classifier = GaussianClassifier(experiment.gaussian)
        if experiment.classifier == "ridge":
            self.classifier = RidgeClassifier(experiment.ridge, self.backbone.width, self.seed)
        self._follows_drift = experiment.classifier == "gaussian" and experiment.gaussian.follow_drift
        self._tasks: list[Task] = []
        self._weights_before: dict[str, Tensor] = {}

    def reader(self, scenario: Scenario, processes: int = 0) -> BatchReader:
        """Reads the scenario's images as this model takes them."""
        return BatchReader(scenario, self.transform, self.mean_and_std, self.device, self.dtype, processes)

    def add_task(self, task: Task) -> None:
        if self._follows_drift and task.index:
            self._weights_before = {name: value.to("cpu", copy=True) for name, value in self.method.weights().items()}
        self._grow(task)

    def _grow(self, task: Task) -> None:
        self._tasks.append(task)
        with seeded(self.seed, "task", task.index):
            self.method.add_task(task)
        self.method.to(self.device, self.dtype)
        if len(task.classes) == 1 and any(parameter.requires_grad for parameter in self.method.parameters()):
            raise InputError(
                f"Task {task.index + 1} has a single class. A task is trained by telling its classes apart, so its "
                "loss would be zero and nothing would be learned. Lower data.tasks until every task has two."
            )

    def classifier_measure(self, task: Task) -> Callable[[Batch, Tensor], dict[str, Tensor]]:
        """What the classifier needs summed over the task, from a batch and its final features."""
        earlier_method = cache(self._earlier_method)

        def measure(batch: Batch, features: Tensor) -> dict[str, Tensor]:
            if not self.classifier:
                return {}
            drift = drift_sums(earlier_method()(batch).features, features) if self._weights_before else {}
            return self.classifier.sums(features, batch.labels, task.classes.stop) | drift

        return measure

    def fit_classifier(self, task: Task, work: TaskWork, sums: dict[str, Tensor] | None = None) -> None:
        """Without `sums` of `classifier_measure` from the method's own pass, this makes a pass for them."""
        if not self.classifier:
            return
        measure = self.classifier_measure(task)
        sums = sums or work.sum_over_task(lambda batch: measure(batch, self.method(batch).features))
        self.classifier.state, self._weights_before = work.compute_once(partial(self.classifier.fitted, sums)), {}

    def _earlier_method(self) -> Method:
        """The method as it stood before the newest task."""
        trains = any(parameter.requires_grad for parameter in self.backbone.parameters())
        with seeded(self.seed, "method"):
            backbone = copy.deepcopy(self.backbone) if trains else self.backbone
            method = type(self.method)(self.method.settings, backbone, self.task_count)
            for task in self._tasks[:-1]:
                method.to(self.device, self.dtype).add_task(task)
        method.to(self.device, self.dtype).load_state_dict(self._weights_before)
        return method.eval()

    def scores(self, batch: Batch) -> Tensor:
        """Logits (n, all classes seen). No task is named."""
        return (self.classifier or self.method).scores(self.method(batch).features)

    def weights(self) -> dict[str, Tensor]:
        """What has trained, without the statistics that only further tasks need."""
        fitted = {name: self.classifier.state[name] for name in self.classifier.WEIGHTS} if self.classifier else {}
        return under("method", self.method.weights()) | under("classifier", fitted)

    def state_dict(self) -> dict[str, Tensor]:
        fitted = self.classifier.state if self.classifier else {}
        return (
            under("method", self.method.state_dict())
            | under("classifier", fitted)
            | under("before", self._weights_before)
        )

    def restore(self, snapshot: Snapshot, tasks: list[Task]) -> None:
        """Take the state of a snapshot that was made within or after the last of `tasks`."""
        for task in tasks:
            self._grow(task)
        self.method.load_state_dict(snapshot.part("method"))
        self._weights_before = snapshot.part("before")
        if self.classifier:
            self.classifier.state = snapshot.part("classifier")
