"""S-iPrompts (Wang et al., NeurIPS 2022): a prompt and a head per task, chosen by the nearest k-means centre."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.contract import Method, Output, TaskWork
from cl_core.methods.prompts.settings import SIPromptsSettings
from cl_core.methods.shared.prompt_tuning import new_prompt, run_prompted
from cl_core.models.backbone import Backbone

_FAR = 10.0
"""No unit query is nearer to a centre of these values than to a real one."""
_K_MEANS_ROUNDS = 100


class SIPrompts(Method):
    """Each task has one of `prompts` (L, D) and of `centres` (k, width of a query).

    In evaluation, the features with and without the prompt stand side by side, so that `scores` can find the task.
    """

    Settings = SIPromptsSettings
    settings: SIPromptsSettings
    centres: Tensor

    def __init__(self, settings: SIPromptsSettings, backbone: Backbone, task_count: int) -> None:
        super().__init__(settings, backbone, task_count)
        self.prompts = nn.ParameterList()
        self.register_buffer("centres", torch.zeros(0, settings.centres, backbone.width))

    def add_task(self, task: Task) -> None:
        self.add_head(task)
        self.prompts.requires_grad_(False).append(new_prompt(self.settings.length, self.backbone.width))
        self.centres = F.pad(self.centres, (0, 0, 0, 0, 0, 1))

    def add_head(self, task: Task) -> None:
        self.heads.add(task.classes)

    def begin_task(self, task: Task, work: TaskWork) -> None:
        """No training changes the queries, so their centres can be found at once."""

        def measure(batch: Batch) -> dict[str, Tensor]:
            return {"queries": self.unit_queries(self.backbone(batch.images))}

        queries = work.collect(measure, augmented=True)["queries"]
        self.centres[-1].copy_(work.compute_once(lambda: k_means(queries, self.settings.centres)))

    def forward(self, batch: Batch) -> Output:
        tokens = self.backbone.embed(batch.images)
        if self.training:
            return Output(self.features_under(tokens, self.prompts[-1][None]))
        plain = self.query_features(batch, tokens)
        prompted = self.features_under(tokens, torch.stack(list(self.prompts))[self.route(plain)])
        return Output(torch.cat([prompted, plain], dim=1))

    def remove_classes(self, labels: list[int]) -> None:
        """A task that has no class left loses its centres, and gets no more images."""
        for centres, head in zip(self.centres, self.heads.layers, strict=True):
            if not self.class_rows(head).any():
                centres.fill_(_FAR)

    def class_rows(self, head: nn.Module) -> Tensor:
        return head.get_parameter("weight")

    def features_under(self, tokens: Tensor, prompts: Tensor) -> Tensor:
        """The prompts (n or 1, L, D) pass through the norm that some models, such as CLIP, have before their blocks."""
        return self.backbone.pool(run_prompted(self.backbone, tokens, {0: self.backbone.vit.norm_pre(prompts)}))

    def unit_queries(self, plain: Tensor) -> Tensor:
        return F.normalize(plain)

    def route(self, plain: Tensor) -> Tensor:
        """Each image's task: that of the centre which is nearest in L1 distance."""
        queries = self.unit_queries(plain)[:, None]
        return torch.stack([(queries - own).abs().sum(2).amin(1) for own in self.centres]).argmin(0)

    def scores(self, features: Tensor) -> Tensor:
        """The logits of that task's head."""
        prompted, plain = features.tensor_split([-self.backbone.width], dim=1)
        by_head = [head(prompted) / self.settings.temperature for head in self.heads.layers]
        return self.heads.of_chosen(by_head, self.route(plain))


def k_means(points: Tensor, count: int) -> Tensor:
    """Centres (count, width). With no more distinct points than that, they are the points, repeated."""
    from scipy.cluster.vq import kmeans2

    if len(distinct := points.unique(dim=0)) <= count:
        return distinct[torch.arange(count) % len(distinct)]
    seed = int(torch.randint(2**32, ()))
    centres, _ = kmeans2(points.double().numpy(), count, _K_MEANS_ROUNDS, minit="++", rng=seed)
    return torch.from_numpy(centres).to(points.dtype)
