"""Tests the model on the tasks so far, among all classes seen."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cl_core.data.batches import Batch
from cl_core.data.scenario import Scenario, Task
from cl_core.data.settings import DataSettings
from cl_core.metrics import Scores, few_shot_figures, long_tail_figures, percent
from cl_core.training.model import ContinualModel
from cl_core.training.sharding import ShardedImages
from cl_core.training.state import Progress
from cl_core.transfers import upload

_FEATURES_AT_ONCE = 2048
Read = Callable[[Batch], Tensor]


class _Counts(NamedTuple):
    """Four numbers for each task, and three for each class."""

    images: list[int]
    correct: list[int]
    in_own_task: list[int]
    correct_given_task: list[int]
    class_images: np.ndarray
    class_correct: np.ndarray
    mean_probabilities: np.ndarray


class Evaluation:
    def __init__(
        self, model: ContinualModel, scenario: Scenario, settings: DataSettings, images: ShardedImages, batch_size: int
    ) -> None:
        self.model, self.scenario, self.settings = model, scenario, settings
        self.images, self.batch_size = images, batch_size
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
            progress.record_further(split, self._further(newest, counts, progress.scores()[split]))
            if split == "test":
                progress.in_own_task.append(counts.in_own_task)
                tasks = self.scenario.tasks[: newest.index + 1]
                progress.task_probabilities = [float(counts.mean_probabilities[list(t.labels)].sum()) for t in tasks]

    def within(self, current: Task, progress: Progress) -> None:
        """Test during a task, with the method's own heads: a classifier learns the new classes only at its end."""
        method = self.model.method.eval()
        images, correct, *_ = self._count(current, "test", self._own_features, method.scores)
        method.train()
        earlier = 100 * sum(correct[:-1]) / sum(images[:-1]) if images[:-1] else None
        progress.within_tasks.append((progress.steps_taken, earlier, 100 * sum(correct) / sum(images)))

    def _further(self, newest: Task, counts: _Counts, scores: Scores) -> dict[str, float | None]:
        figures = {"task_given_accuracy": percent(sum(counts.correct_given_task), sum(counts.images))}
        if newest.online:
            figures["anytime_accuracy"] = fmean(scores.accuracy_by_stage)
        if self.settings.shots:
            figures |= few_shot_figures(counts.correct, counts.images)
        if self.settings.long_tail:
            trained_on = np.bincount(self.scenario.labels[self.scenario.learned_rows()])
            figures |= long_tail_figures(counts.class_correct, counts.class_images, trained_on)
        return figures

    def _own_features(self, batch: Batch) -> Tensor:
        return self.model.method(batch).features

    @torch.no_grad()
    def _count(self, newest: Task, split: str, read: Read, classify: Callable[[Tensor], Tensor]) -> _Counts:
        """For each task so far whose images are at hand. Held-out domains are every task's, and are read once."""
        tasks = [task for task in self.scenario.tasks[: newest.index + 1] if split in task.rows]
        keys = [task.rows[split].tobytes() for task in tasks]
        distinct = dict(zip(keys, tasks, strict=True))
        shares = {key: self.images.share_of(task.rows[split]) for key, task in distinct.items()}
        rows = np.concatenate(list(shares.values()))
        owner = np.repeat(np.arange(len(shares)), [len(share) for share in shares.values()])
        labels, classes = self.scenario.labels[rows], len(self.scenario.class_names)
        of_task = np.zeros((len(shares), classes), bool)
        for number, task in enumerate(distinct.values()):
            of_task[number, np.union1d(task.labels, self.scenario.labels[task.rows[split]])] = True

        if len(rows):
            predicted, given_task, probabilities = self._predict(self._features(shares, read), classify, of_task, owner)
        else:  # a worker with no image runs a stand-in, to learn the shape of its zeros
            (stand_in,) = self._computed([tasks[0].rows[split][:1]], read)
            predicted, given_task, probabilities = rows, rows, torch.zeros(classify(stand_in).shape[1]).double()
        hits = (None, predicted == labels, of_task[owner, predicted], given_task == labels)
        by_task = np.array([np.bincount(owner, weights, len(shares)) for weights in hits], dtype=float)
        by_class = np.array([np.bincount(labels, weights, classes) for weights in hits[:2]], dtype=float)
        own = {"by_task": torch.tensor(by_task), "by_class": torch.tensor(by_class), "probabilities": probabilities}
        totals = {name: total.numpy() for name, total in self.images.totals(own).items()}

        position = {key: number for number, key in enumerate(distinct)}
        of_tasks = totals["by_task"][:, [position[key] for key in keys]].astype(int).tolist()
        return _Counts._make([*of_tasks, *totals["by_class"], totals["probabilities"] / totals["by_task"][0].sum()])

    def _predict(
        self, features: Iterable[Tensor], classify: Callable[[Tensor], Tensor], of_task: np.ndarray, owner: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, Tensor]:
        """Each image's label, the same among the classes of its own task, and each class's summed probability."""
        labels, given_task, probabilities, done = [], [], [], 0
        for scores in map(classify, features):
            allowed = upload(
                torch.from_numpy(of_task[owner[done : done + len(scores)], : scores.shape[1]]), scores.device
            )
            done += len(scores)
            labels.append(scores.argmax(1))
            given_task.append(scores.masked_fill(~allowed, -torch.inf).argmax(1))
            probabilities.append(scores.softmax(1).sum(0))
        among_all, among_own = (torch.cat(found).cpu().numpy() for found in (labels, given_task))
        return among_all, among_own, torch.stack(probabilities).cpu().double().sum(0)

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
