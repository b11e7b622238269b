"""DER++ (Buzzega et al., NeurIPS 2020): replayed images must also get the logits that they had when they were kept."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.contract import Kept, Output, TaskWork
from cl_core.methods.replay.er import ER
from cl_core.methods.replay.settings import DERSettings
from cl_core.transfers import upload


class Answers(NamedTuple):
    """A row for each image of the memory."""

    logits: Tensor
    widths: Tensor
    """How many classes there were then. The logits beyond are padding."""


class DER(ER):
    Settings = DERSettings
    settings: DERSettings
    answers = Kept("memory.answers", Answers)

    def forward(self, batch: Batch) -> Output:
        features = self.backbone(batch.images)
        if not (self.training and (memory := self.memory) and (answers := self.answers)):
            return Output(features)
        rows = torch.tensor(batch.rows)
        places = torch.searchsorted(memory.rows, rows).clamp(max=len(memory.rows) - 1)
        on_device = (
            upload(values, features.device) for values in (memory.rows[places] == rows, *(a[places] for a in answers))
        )
        replayed, then, widths = on_device
        now = self.logits(features)[:, : then.shape[1]]
        existed = torch.arange(then.shape[1], device=now.device) < widths[:, None]
        terms = {
            "replayed": torch.ones_like(now[:, 0]),
            "logits": ((now - then).square() * existed).sum(1) / widths,
            "labels": self.cross_entropy(features, batch.labels),
        }
        return Output(features, {name: term * replayed for name, term in terms.items()})

    def loss(self, totals: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        """Each part is a mean over its own images: the task's, or the replayed ones."""
        if "replayed" not in totals:
            return super().loss(totals, count)
        replayed = totals["replayed"]
        return {
            "cross_entropy": (totals["cross_entropy"] - totals["labels"]) / (count - replayed),
            "replayed_logits": self.settings.alpha * totals["logits"] / replayed,
            "replayed_labels": self.settings.beta * totals["labels"] / replayed,
        }

    def end_task(self, task: Task, work: TaskWork) -> None:
        earlier, answers, classes = self.memory, self.answers, task.classes.stop
        super().end_task(task, work)
        assert self.memory
        rows = self.memory.rows
        logits = torch.zeros(len(rows), classes, dtype=next(self.heads.parameters()).dtype)
        widths, is_old = torch.full((len(rows),), classes), torch.zeros(len(rows), dtype=torch.bool)
        if earlier and answers:
            is_old, stays = torch.isin(rows, earlier.rows), torch.isin(earlier.rows, rows)
            logits[is_old] = F.pad(answers.logits[stays], (0, classes - answers.logits.shape[1])).to(logits.dtype)
            widths[is_old] = answers.widths[stays]
        if new := rows[~is_old].tolist():
            logits[~is_old] = work.collect(lambda batch: {"logits": self.logits(self(batch).features)}, new)["logits"]
        self.answers = Answers(logits, widths)
