"""Tests the model on the tasks so far, among all classes seen."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cl_core.data.batches import Batch
from cl_core.data.scenario import Scenario, Task
from cl_core.training.model import ContinualModel
from cl_core.training.sharding import ShardedImages
from cl_core.training.state import Progress

_FEATURES_AT_ONCE = 2048
Read = Callable[[Batch], Tensor]


class _Counts(NamedTuple):
    """A number for each task, and one for each class."""

    images: list[int]
    correct: list[int]
    in_own_task: list[int]
    mean_probabilities: np.ndarray


class Evaluation:
    def __init__(self, model: ContinualModel, scenario: Scenario, images: ShardedImages, batch_size: int) -> None:
        self.model, self.scenario, self.images, self.batch_size = model, scenario, images, batch_size
        self._memories: dict[tuple[int, ...], dict[str, Tensor]] = defaultdict(dict)
        """Each batch's `memory`, by its rows."""
        self._fixed_features: dict[Read | None, dict[bytes, Tensor]] = defaultdict(dict)
        """This worker's share of them, by how they were read and by the rows of a task's split."""

    def after(self, newest: Task, progress: Progress) -> None:
        for split in sorted(newest.rows.keys() - {"train"}):
            progress.sizes.setdefault(split, []).append(len(newest.rows[split]))
            with self.model.backbone.caching():
                counts = self._count(newest, split, self.model.features, self.model.classify)
            progress.correct.setdefault(split, []).append(counts.correct)
            if split == "test":
                progress.in_own_task.append(counts.in_own_task)
                spans = [task.classes for task in self.scenario.tasks[: newest.index + 1]]
                progress.task_probabilities = [float(counts.mean_probabilities[s.start : s.stop].sum()) for s in spans]

    def within(self, current: Task, progress: Progress) -> None:
        """Test during a task, with the method's own heads: a classifier learns the new classes only at its end."""
        method = self.model.method.eval()
        images, correct, *_ = self._count(current, "test", self._own_features, method.scores)
        method.train()
        earlier = 100 * sum(correct[:-1]) / sum(images[:-1]) if images[:-1] else None
        progress.within_tasks.append((progress.steps_taken, earlier, 100 * sum(correct) / sum(images)))

    def _own_features(self, batch: Batch) -> Tensor:
        return self.model.method(batch).features

    @torch.no_grad()
    def _count(self, newest: Task, split: str, read: Read, classify: Callable[[Tensor], Tensor]) -> _Counts:
        """For each task so far whose images are at hand. Held-out domains are every task's, and are read once."""
        tasks = [task for task in self.scenario.tasks[: newest.index + 1] if split in task.rows]
        keys = [task.rows[split].tobytes() for task in tasks]
        distinct = dict(zip(keys, tasks, strict=True))
        shares = {key: self.images.share_of(task.rows[split]) for key, task in distinct.items()}
        sizes = [len(share) for share in shares.values()]
        rows = np.concatenate(list(shares.values()))

        if len(rows):
            predicted, probabilities = self._predict(self._features(shares, read), classify)
        else:  # a worker with no image runs a stand-in, to learn the shape of its zeros
            stand_in = self._computed([newest.rows[split][:1]], read)
            predicted, probabilities = rows, 0 * self._predict(stand_in, classify)[1]
        owner = np.repeat(np.arange(len(shares)), sizes)
        first, end = np.array([(task.classes.start, task.classes.stop) for task in distinct.values()])[owner].T
        hits = (None, predicted == self.scenario.labels[rows], (first <= predicted) & (predicted < end))
        by_task = torch.tensor(np.array([np.bincount(owner, weights, len(shares)) for weights in hits], dtype=float))
        totals = self.images.totals({"by_task": by_task, "by_class": probabilities})

        position = {key: number for number, key in enumerate(distinct)}
        images, correct, in_own_task = totals["by_task"][:, [position[key] for key in keys]].long().tolist()
        return _Counts(images, correct, in_own_task, (totals["by_class"] / totals["by_task"][0].sum()).numpy())

    def _predict(self, features: Iterable[Tensor], classify: Callable[[Tensor], Tensor]) -> tuple[np.ndarray, Tensor]:
        """Each image's label, and each class's summed probability."""
        labels, probabilities = [], []
        for scores in map(classify, features):
            labels.append(scores.argmax(1))
            probabilities.append(scores.softmax(1).sum(0))
        return torch.cat(labels).cpu().numpy(), torch.stack(probabilities).cpu().double().sum(0)

    def _features(self, shares: dict[bytes, np.ndarray], read: Read) -> Iterable[Tensor]:
        """The features of all the rows in order, some at a time."""
        if not self.model.has_fixed_features():
            self._fixed_features.clear()
            return self._computed(shares.values(), read)
        known = self._fixed_features[read if self.model.readout.parts else None]
        for key, share in shares.items():
            if len(share) and key not in known:
                known[key] = torch.cat(list(self._computed([share], read)))
        return torch.cat([known[key] for key, share in shares.items() if len(share)]).split(_FEATURES_AT_ONCE)

    def _computed(self, shares: Iterable[np.ndarray], read: Read) -> Iterator[Tensor]:
        """One read serves all the shares, so that the loader keeps ahead from task to task."""
        if any(self._memories.values()) and not self.model.backbone.is_unchanged():
            self._memories.clear()
        for batch in self.images.in_batches(shares, self.batch_size):
            yield read(replace(batch, memory=self._memories[batch.rows]))
