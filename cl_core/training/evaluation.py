"""Tests the model on the tasks so far, among all classes seen."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property, partial

import torch
from torch import Tensor

from cl_core.data.batches import Batch
from cl_core.data.scenario import Scenario, Task
from cl_core.training.model import ContinualModel
from cl_core.training.sharding import ShardedImages
from cl_core.training.state import Progress


class Evaluation:
    def __init__(self, model: ContinualModel, scenario: Scenario, images: ShardedImages, batch_size: int) -> None:
        self.model, self.scenario, self.images, self.batch_size = model, scenario, images, batch_size
        self._memories: dict[bytes, defaultdict[int, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))

    def after(self, newest: Task, progress: Progress) -> None:
        for split in sorted(newest.rows.keys() - {"train"}):
            progress.sizes.setdefault(split, []).append(len(newest.rows[split]))
            sums = self._sums(newest, split, self.images, self.model.scores)
            progress.correct.setdefault(split, []).append([int(task["correct"]) for task in sums])
            if split == "test":
                progress.in_own_task.append([int(task["in_own_task"]) for task in sums])
                by_class = sum(task["probabilities"] for task in sums) / sum(task["images"] for task in sums)
                spans = [task.classes for task in self.scenario.tasks[: newest.index + 1]]
                progress.task_probabilities = [float(torch.as_tensor(by_class)[s.start : s.stop].sum()) for s in spans]

    def within(self, current: Task, progress: Progress) -> None:
        """Test during a task, with the method's own heads: a classifier learns the new classes only at its end."""
        method = self.model.method.eval()
        sums = self._sums(current, "test", self._side_images, lambda batch: method.scores(method(batch).features))
        method.train()

        def accuracy(tasks: list[dict[str, Tensor]]) -> float:
            return 100 * sum(int(task["correct"]) for task in tasks) / sum(int(task["images"]) for task in tasks)

        progress.within_tasks.append((progress.steps_taken, accuracy(sums[:-1]) if sums[:-1] else None, accuracy(sums)))

    @cached_property
    def _side_images(self) -> ShardedImages:
        """A second loader, for evaluation during an epoch."""
        return ShardedImages(self.model.reader(self.scenario), self.images.collectives)

    def _sums(
        self, newest: Task, split: str, images: ShardedImages, scores_of: Callable[[Batch], Tensor]
    ) -> list[dict[str, Tensor]]:
        """For each task so far whose images are at hand. Held-out domains are every task's, and are read once."""
        cached = any(memory for memories in self._memories.values() for memory in memories.values())
        if cached and not self.model.backbone.is_unchanged():
            self._memories.clear()
        tasks = [task for task in self.scenario.tasks[: newest.index + 1] if split in task.rows]
        distinct = {task.rows[split].tobytes(): task for task in tasks}
        sums = {
            key: images.sum_over(
                task.rows[split], partial(_count, scores_of, task.classes), self.batch_size, self._memories[key]
            )
            for key, task in distinct.items()
        }
        return [sums[task.rows[split].tobytes()] for task in tasks]


def _count(scores_of: Callable[[Batch], Tensor], own: range, batch: Batch) -> dict[str, Tensor]:
    scores = scores_of(batch)
    predicted = scores.argmax(1)
    return {
        "images": torch.ones_like(predicted).sum(),
        "correct": (predicted == batch.labels.to(scores.device)).sum(),
        "in_own_task": ((predicted >= own.start) & (predicted < own.stop)).sum(),
        "probabilities": scores.softmax(1).sum(0),
    }
