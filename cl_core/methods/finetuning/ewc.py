"""EWC (Kirkpatrick et al., PNAS 2017): a penalty holds each weight near its last value, as firmly as it mattered."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils import parameters_to_vector

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.contract import TaskWork, linear_in_totals
from cl_core.methods.finetuning.finetune import SlowLearner
from cl_core.methods.finetuning.settings import EWCSettings


class EWC(SlowLearner):
    """`kept` holds the `anchor` θ* and the `fisher` F, each as one vector over the backbone's weights.

    Old heads are frozen, and so need no penalty.
    """

    Settings = EWCSettings
    settings: EWCSettings

    @linear_in_totals
    def loss(self, totals: dict[str, Tensor], count: int) -> dict[str, Tensor]:
        parts = super().loss(totals, count)
        if self.kept:
            weights = parameters_to_vector(self.backbone.parameters())
            self.kept = {name: value.to(weights.device) for name, value in self.kept.items()}
            distances = (weights - self.kept["anchor"]).square()
            parts["penalty"] = self.settings.strength / 2 * (self.kept["fisher"] * distances).sum()
        return parts

    def end_task(self, task: Task, work: TaskWork) -> None:
        rows = torch.as_tensor(task.rows["train"])
        chosen = set(rows[torch.randperm(len(rows))[: self.settings.fisher_images]].tolist())
        squares = work.sum_over_task(lambda batch: {"squares": self.squared_gradients(batch, chosen)})["squares"]
        anchor = parameters_to_vector(self.backbone.parameters()).cpu()
        fisher = (squares / len(chosen)).clamp(max=self.settings.fisher_cap).to(anchor.dtype)
        if self.kept:
            newest_share = len(task.classes) / sum(map(len, self.heads.classes))
            fisher = self.kept["fisher"].cpu().lerp(fisher, newest_share)
        self.kept = {"anchor": anchor, "fisher": fisher}

    def squared_gradients(self, batch: Batch, rows: set[int]) -> Tensor:
        """Their sum over the batch's images in `rows`. Each image's is squared, so that batching does not matter."""
        weights = list(self.backbone.parameters())
        totals = [torch.zeros_like(weight) for weight in weights]
        for image in (image for image in batch.split(1) if image.rows[0] in rows):
            with torch.enable_grad():
                loss = F.cross_entropy(self.scores(self(image).features), image.labels)
            for total, gradient in zip(totals, torch.autograd.grad(loss, weights, allow_unused=True), strict=True):
                if gradient is not None:
                    total.addcmul_(gradient, gradient)
        return parameters_to_vector(totals)
