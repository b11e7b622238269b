"""CPG as it is in its second task, where both projections apply, with random pixels to train on."""

import torch

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.errors import InputError
from cl_core.methods.cpg.method import CPG
from cl_core.training.model import ContinualModel
from orchestration.config.schema import Config

CLASSES = 10


@torch.no_grad()
def cpg_and_batch(config: Config, device: torch.device, count: int) -> tuple[CPG, Batch]:
    torch.manual_seed(0)
    model = ContinualModel(config, 2, device)
    method, size = model.method, config.backbone.image_size
    if not isinstance(method, CPG) or not method.settings.mixture:
        raise InputError("This measure times CPG with a mixture of experts.")
    model.add_task(Task(0, range(CLASSES), {}))
    method.routers.normal_(std=0.02)
    for name, value in method.backbone.named_parameters():
        if name.endswith("gamma"):  # fresh layer scales are so small that they would hide the blocks' gradients
            value.fill_(0.5)
    for part in ("routers", "experts"):
        blocks, rows = method.get_parameter(part).shape[:2]
        method.kept[f"covariance.{part}"] = torch.eye(rows).expand(blocks, -1, -1)
        method.kept[f"projector.{part}"] = (torch.eye(rows).repeat(blocks, 1, 1) / rows**0.5).to(method.experts)
    images = torch.randn(count, 3, size, size, dtype=model.dtype, device=device)
    return method.train(), Batch(images, torch.arange(count, device=device) % CLASSES, tuple(range(count)))
