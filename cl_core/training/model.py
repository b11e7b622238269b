"""A method and its classifier as one model that grows by tasks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor

from cl_core.classifiers.calibration import FITTED, Calibration, HeldOut
from cl_core.classifiers.class_sums import solving_with, with_empty_classes, without_classes
from cl_core.classifiers.closed_form import CLASSIFIERS, Classifier
from cl_core.classifiers.drift import drift_map, drift_sums, moved
from cl_core.classifiers.readout import Readout
from cl_core.classifiers.sample import Sample
from cl_core.classifiers.settings import ReadoutSettings
from cl_core.data.batches import Batch, BatchReader
from cl_core.data.scenario import Scenario, Task
from cl_core.data.transforms import Transform
from cl_core.errors import InputError
from cl_core.methods.contract import FixedFeatures, Method, Report, TaskWork
from cl_core.models.backbone import Backbone
from cl_core.models.block import is_bare
from cl_core.models.heads import TaskHeads
from cl_core.seeding import random_for, seeded_hook
from cl_core.training import upgrade
from cl_core.training.experiment import Experiment
from cl_core.training.growth import GrowingMethod, PreviousMethod
from cl_core.training.state import Snapshot, part_of, under
from cl_core.training.step import scales_by_name
from cl_core.transfers import upload

Sums = dict[str, Tensor]


class ContinualModel:
    def __init__(
        self, experiment: Experiment, task_count: int, device: torch.device, trained_in: str | None = None
    ) -> None:
        """With `train.precision=auto`, a model that was `trained_in` float32 stays in it."""
        self.seed, self.device, self.task_count = experiment.seed, device, task_count
        build = partial(GrowingMethod, experiment, task_count, device, trained_in)
        self._growing, self._previous = build(), PreviousMethod(build)
        self.method, self.dtype = self._growing.method, self._growing.dtype
        self.backbone = self.method.backbone
        self.precision = "bf16" if self.backbone.bf16 else str(self.dtype).removeprefix("torch.")
        self.transform = Transform(experiment.images, self.backbone.image_size)
        self.mean_and_std = experiment.images.mean_and_std(self.backbone.mean, self.backbone.std)
        self.classifier: Classifier | None = None
        readout = ReadoutSettings() if experiment.classifier == "own" else experiment.readout
        self.readout, self.copies = Readout(readout, self.backbone), readout.copies
        if (name := experiment.classifier) in CLASSIFIERS:
            self.classifier = CLASSIFIERS[name](getattr(experiment, name), self.seed, self.readout.parts)
        self.calibration = Calibration(experiment.calibration, self.classifier)
        self.novelty_is_pretrained = False
        """Whether the novelty score reads the pretrained backbone. Old classes look strange in features that move."""
        self._holds_out = experiment.calibration.held_out > 0 or experiment.data.learn_all
        self._second_backbone = cache(lambda: self.backbone.pretrained_copy(self.backbone.image_size).eval())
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
        if task.index and (self.method.keeps_previous or self._follows_drift):
            self._previous.remember(self._growing.tasks, self.method.weights())
        self.grow(task)
        self._offer_previous()

    def grow(self, task: Task) -> None:
        """Create a task's parameters, and refuse it if it could not train. Enough to check a model before a run."""
        self._growing.add(task)
        stages = self.method.stages(task)
        if task.online and len(stages) > 1:
            raise InputError(
                f"A stream has one pass, but {self.method.settings.name} has {len(stages)} stages in a task."
            )
        trained = [name for stage in stages for name in scales_by_name(self.method, stage.lr_scale)]
        if len(task.classes) == 1 and trained and not self.method.takes_any_labels:
            raise InputError(
                f"Task {task.index + 1} has a single class. A task is trained by telling its classes apart, so its "
                "loss would be zero and nothing would be learned. Lower data.tasks until every task has two."
            )

    def classifier_sums(self, task: Task, batch: Batch, views: Tensor, sample: Sample) -> Sums:
        """A batch's part of what `fit_classifier` needs, from its final features (n, views, width)."""
        assert self.classifier
        # Updates may have given the classifier classes of its own.
        classes = max(task.classes.stop, len(self.classifier.state.get("counts", ())))
        draws = [random_for(contents, "contrast").standard_normal() for contents in batch.contents]
        drawn = upload(torch.tensor(draws, dtype=views.dtype), views.device)
        by_owner = {"classifier": self.classifier.sums(views, batch.labels, classes, drawn)}
        if self.calibration.size:
            read = self._novelty_features(batch, views)
            by_owner["calibration"] = self.calibration.sums(read, batch.labels, classes)
            by_owner["sample"] = sample.sums(batch.rows, features=views, labels=batch.labels, draws=drawn, read=read)
        sums = {f"{owner}.{name}": value for owner, own in by_owner.items() for name, value in own.items()}
        if self._follows_drift and self._previous.weights:  # with no weights, nothing can have drifted
            before = self.features(batch, self._previous.method())
            sums |= drift_sums(before, views[:, 0], self.readout.own_part(before).shape[1])
        return sums

    def _novelty_features(self, batch: Batch, views: Tensor) -> Tensor:
        if not self.calibration.state:  # the first task decides
            stay_still = isinstance(self.method, FixedFeatures) or self.has_fixed_features()
            self.novelty_is_pretrained = self._holds_out and not stay_still
        return self.novelty_features(batch.images, views)

    def novelty_features(self, images: Tensor, views: Tensor) -> Tensor:
        """What the novelty score reads, (n, views, width), given the images' `features` (n, views, width)."""
        return self.pretrained()(images)[:, None] if self.novelty_is_pretrained else self.readout.own_part(views)

    def pretrained(self) -> Backbone:
        """The backbone as it was loaded."""
        return self.backbone if self.backbone.is_unchanged() else self._second_backbone()

    def fit_classifier(self, work: TaskWork, sums: Sums) -> None:
        """End a task by fitting the classifier to the sums of `classifier_sums`."""
        if self.classifier:
            self.classifier.state, self.calibration.state = work.compute_once(partial(self._fitted, sums))
        self._previous.remember([], {})
        self._offer_previous()

    def _fitted(self, sums: Sums) -> tuple[Sums, Sums]:
        classifier, calibration = self.classifier, self.calibration
        assert classifier
        if "drift.inputs" in sums:
            with solving_with("gaussian.drift_shrinkage", self._drift_shrinkage):
                drift = drift_map(sums, self._drift_shrinkage)
            classifier.state = moved(classifier.state, drift)
            if calibration.state and not self.novelty_is_pretrained:
                calibration.state = moved(calibration.state, drift)
        classifier.state = classifier.fitted(part_of(sums, "classifier"))
        if not calibration.size:
            return classifier.state, {}
        sample = part_of(sums, "sample")
        labels, copies = sample["labels"].long(), sample["copies"].long()
        held_out = HeldOut(sample["features"], labels, sample["draws"], copies, sample["read"])
        return classifier.state, calibration.with_task(part_of(sums, "calibration"), held_out)

    def insert_classes(self, first: int, count: int) -> None:
        """Make room for the method's next classes, ahead of those that only the classifier knows."""
        if self.classifier and first < len(self.classifier.state["counts"]):
            self.classifier.state |= with_empty_classes(self.classifier.state, first, count)
            self.calibration.insert_classes(first, count)

    def remove_classes(self, labels: list[int]) -> None:
        """Drop these classes' statistics, and solve the classifier again. The others keep their labels."""
        with self.between_steps("remove") as method:
            if isinstance(method.heads, TaskHeads):  # a user's method may have put its own there
                method.heads.remove_classes(labels)
            method.remove_classes(labels)
        if self.classifier:
            self.solve_again(without_classes(self.classifier.state, labels))
            self.calibration.remove_classes(labels)

    def solve_again(self, sums: Sums) -> None:
        """Replace the classifier's sums, and fit it to them."""
        assert self.classifier
        self.classifier.state |= sums
        self.classifier.state = self.classifier.fitted({name: 0 * value for name, value in sums.items()})

    def scores(self, batch: Batch) -> Tensor:
        """Logits (n, all classes seen). No task is named."""
        return self.classify(self.features(batch))

    def features(self, batch: Batch, method: Method | None = None) -> Tensor:
        """What the classifier reads, from one pass of the method, or of that earlier `method`."""
        method = method or self.method
        if self.readout.parts and batch.memory is not None:  # a remembered pass would leave no tokens to read
            batch = replace(batch, memory=None)
        with self.readout.recording(method.backbone) as regions:
            features = method(batch).features
        return self.readout.joined(features, regions)

    def has_fixed_features(self) -> bool:
        """Whether each test image gets the same features for as long as this holds, so that they can be cached."""
        method = self.method
        if isinstance(method, FixedFeatures):
            return method.has_fixed_features()
        return type(method).forward is Method.forward and is_bare(method) and self.backbone.is_unchanged()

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
        calibration = {name: value for name, value in self.calibration.state.items() if name in FITTED}
        is_users = ":" in self.method.settings.name  # and so free to predict from what it has `kept`
        weights = self.weights() | (under("method", self.method.state_dict()) if is_users else {})
        return weights | under("trainable", self._growing.trainable_state()) | self._under_calibration(calibration)

    def state_dict(self) -> dict[str, Tensor]:
        return (
            under("method", self.method.state_dict())
            | under("trainable", self._growing.trainable_state())
            | under("classifier", self.classifier.state if self.classifier else {})
            | self._under_calibration(self.calibration.state)
            | under("before", self._previous.weights)
        )

    def _under_calibration(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return under("calibration", state | ({"pretrained": torch.ones(1)} if self.novelty_is_pretrained else {}))

    def restore(self, snapshot: Snapshot, tasks: list[Task]) -> None:
        """Take the state of a snapshot that was made within or after the last of `tasks`."""
        snapshot = upgrade.tensors(snapshot, self.method.settings.name, tasks, self._follows_drift)
        for task in tasks:
            self._growing.add(task)
        self._growing.restore_trainable(snapshot.part("trainable"))
        self.method.load_state_dict(snapshot.part("method"))
        if self.classifier:
            self.classifier.state = snapshot.part("classifier")
        self.calibration.state = snapshot.part("calibration")
        self.novelty_is_pretrained = self.calibration.state.pop("pretrained", None) is not None
        upgrade.replace_feature_sample(self.calibration, self.classifier)
        self._previous.remember(self._growing.tasks[:-1] if snapshot.progress.step else [], snapshot.part("before"))
        self._offer_previous()

    def _offer_previous(self) -> None:
        if self.method.keeps_previous:  # past `nn.Module`, which would make it a submodule
            vars(self.method)["previous"] = self._previous.method() if self._previous.tasks else None
