"""CPG as one would first write it: timm's blocks on joined tokens, and loops over blocks and experts."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.data.batches import Batch
from cl_core.methods.cpg.method import CPG
from cl_core.methods.cpg.routing import imbalance, route


def plain_loss(method: CPG, batch: Batch) -> Tensor:
    backbone, settings = method.backbone, method.settings
    tokens, balance = backbone.embed(batch.images), []
    for block, router, experts in zip(backbone.vit.blocks, method.routers, method.experts, strict=True):
        mixture, chosen = route(tokens[:, 0] @ router, settings.top_k)
        balance.append(imbalance(mixture.sum(0), chosen.to(mixture.dtype).sum(0)))
        prompt = tokens.new_zeros(len(tokens), settings.length, backbone.width)
        for number, expert in enumerate(experts):
            users = chosen[:, number].nonzero()[:, 0]
            prompt = prompt.index_add(0, users, mixture[users, number, None, None] * expert)
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=backbone.bf16):
            tokens = block(torch.cat([tokens, prompt], dim=1))[:, : -settings.length]
    logits = method.heads.newest(backbone.final_norm(tokens[:, 0])) / settings.temperature
    return F.cross_entropy(logits, batch.labels) + settings.balance * torch.stack(balance).mean()


@torch.no_grad()
def plain_update(method: CPG, adam: torch.optim.Adam) -> None:
    before = {"routers": method.routers.clone(), "experts": method.experts.clone()}
    adam.step()
    for part, old in before.items():
        new = method.get_parameter(part)
        for block, projector in enumerate(method.kept[f"projector.{part}"]):
            step = (new[block] - old[block]).flatten(1)
            new[block] = old[block] + (projector.to(step.device) @ step).view_as(old[block])
