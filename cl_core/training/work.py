"""The `TaskWork` that the loop hands to a method, and the pass that feeds the classifier."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cl_core.classifiers.sample import Sample
from cl_core.data.batches import Batch
from cl_core.data.progress import Report, unreported
from cl_core.data.scenario import Scenario, Task
from cl_core.methods.contract import Measure
from cl_core.seeding import random_for, seeded_hook
from cl_core.training.draws import draws_for, next_seed
from cl_core.training.model import ContinualModel
from cl_core.training.sharding import ShardedImages
from cl_core.training.state import part_of

Sums = dict[str, Tensor]


class Work:
    """One task's passes over all workers.

    Each pass and solver gets a random stream of its own, so the hook's stream stays the same on every worker.
    """

    def __init__(
        self,
        model: ContinualModel,
        scenario: Scenario,
        task: Task,
        untrained: np.ndarray,
        images: ShardedImages,
        batch_size: int,
        report: Report = unreported,
    ) -> None:
        """`untrained` are the task's rows that train no weight."""
        self.class_texts = scenario.class_texts[task.classes.start : task.classes.stop]
        self._model, self._task, self._images, self._batch_size = model, task, images, batch_size
        self._report = report
        random = random_for(model.seed, "calibration", task.index)
        self._sample = Sample(untrained, scenario.table.twins_of(untrained), model.calibration.size, random)
        self.classifier_sums: Sums = {}
        self._last_measured: tuple[Batch, Tensor, list[int]] | None = None

    def sum_over_task(self, measure: Measure, *, augmented: bool = False) -> Sums:
        seed, rows = next_seed() if augmented else None, self._task.rows["train"]
        with nullcontext() if augmented else self._model.backbone.caching():
            return self._images.sum_over(rows, self._as_pass(measure, rows), self._batch_size, seed=seed)

    def sum_with_features(self, measure: Callable[[Batch], tuple[Tensor, Sums]]) -> Sums:
        model = self._model

        def for_both(batch: Batch) -> Sums:
            with model.readout.recording(model.backbone) as regions:
                features, own = measure(batch)
            sums = {f"method.{name}": value for name, value in own.items()}
            if not model.classifier:
                return sums
            features = model.readout.joined(features, regions)
            self._last_measured = batch, features.clone(), self._parameter_versions()
            copies = (self._images.reader.jittered_copy(batch, number) for number in range(model.copies))
            views = torch.stack([features, *map(model.features, copies)], dim=1)
            return sums | model.classifier_sums(self._task, batch, views, self._sample)

        self.classifier_sums = self.sum_over_task(for_both)
        return part_of(self.classifier_sums, "method")

    def collect(self, measure: Measure, rows: Sequence[int] | None = None, *, augmented: bool = False) -> Sums:
        chosen = self._task.rows["train"] if rows is None else np.asarray(rows)
        seed = next_seed() if augmented else None
        with nullcontext() if augmented else self._model.backbone.caching():
            return self._images.collect(chosen, self._as_pass(measure, chosen), self._batch_size, seed)

    def compute_once(self, compute: Callable[[], Any]) -> Any:
        with seeded_hook(self._model.device, next_seed()):
            return self._images.collectives.compute_once(compute)

    def fit_classifier(self) -> None:
        """Fit it to the sums of the last `sum_with_features`, after another one if the features have changed since."""
        if self._model.classifier and not self._features_still_hold():
            self.sum_with_features(lambda batch: (self._model.method(batch).features, {}))
        sums, self.classifier_sums = self.classifier_sums, {}
        self._model.fit_classifier(self, sums)

    def _as_pass(self, measure: Measure, rows: np.ndarray) -> Measure:
        """The measure with seeded draws, and with its progress reported."""
        seed, done = next_seed(), 0

        def measure_in_pass(batch: Batch) -> Sums:
            nonlocal done
            self._report("Computing features", done, len(rows))
            done += len(batch) * self._images.collectives.size  # the other workers are about as far
            with draws_for(batch, seed):
                return measure(batch)

        return measure_in_pass

    def _features_still_hold(self) -> bool:
        """No parameter has been written since the pass, and `forward` gives its last batch the same features."""
        if self._last_measured is None:
            return False
        batch, features, versions = self._last_measured
        with self._model.backbone.caching():
            same = versions == self._parameter_versions() and torch.equal(self._model.features(batch), features)
        return not self._images.collectives.sum([torch.tensor(float(not same))])[0]

    def _parameter_versions(self) -> list[int]:
        return [parameter._version for parameter in self._model.method.parameters()]
