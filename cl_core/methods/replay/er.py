"""ER (Chaudhry et al., 2019): fine-tuning in which each batch is joined by as many kept images."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.methods.contract import Kept, Replay, TaskWork
from cl_core.methods.finetuning.finetune import SlowLearner
from cl_core.methods.replay.memory import Memory, herding_ranks, merged, trimmed
from cl_core.methods.replay.settings import ERSettings


class ER(SlowLearner):
    """All heads train, as one, over all classes seen. The memory is filled when a task ends."""

    Settings = ERSettings
    settings: ERSettings
    takes_any_labels = True
    memory = Kept("memory.images", Memory)

    def add_task(self, task: Task) -> None:
        known = self.heads.classes[-1].stop if self.heads.classes else 0
        if task.classes.stop > known:
            self.add_head(range(known, task.classes.stop))
        self.heads.requires_grad_(True)
        self._per_class = self.settings.memory_per_class or self.settings.memory // task.classes.stop
        if not self._per_class:
            raise InputError(
                f"method.memory is {self.settings.memory}, but task {task.index + 1} brings the classes to "
                f"{task.classes.stop}, so they would keep no image. Raise it, or set method.memory_per_class."
            )

    def replay(self) -> Replay:
        return Replay(self.memory.rows.tolist() if self.memory else [])

    def cross_entropy(self, features: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.logits(features), labels, reduction="none")

    def logits(self, features: Tensor) -> Tensor:
        return self.heads(features) / self.settings.temperature

    def end_task(self, task: Task, work: TaskWork) -> None:
        # An image keeps its random rank, so a class that recurs keeps a uniform sample of all that it has had.
        rows = torch.from_numpy(task.rows["train"])
        labels = work.collect(lambda batch: {"labels": batch.labels})["labels"]
        new = Memory(rows, labels, torch.randint(2**62, rows.shape))
        memory = merged(*filter(None, [self.memory, new]))
        if self.settings.selection == "herding":
            anew = torch.isin(memory.labels, labels)
            found = work.collect(lambda batch: {"features": self(batch).features}, memory.rows[anew].tolist())
            herd = partial(herding_ranks, found["features"], memory.labels[anew], self._per_class)
            memory.ranks[anew] = work.compute_once(herd)
        self.memory = trimmed(memory, self._per_class)
