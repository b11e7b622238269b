"""Prompt tuning: learned tokens that join the sequence and stay in it."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.models.backbone import ALL_TOKENS, CLASS_TOKEN, Backbone


def new_prompt(*shape: int) -> Tensor:
    """Tokens (..., D), uniform in ±1/√D like a linear layer's weights."""
    bound = shape[-1] ** -0.5
    return torch.empty(shape).uniform_(-bound, bound)


def chosen_prompts(by_task: Tensor, tasks: Tensor) -> Tensor:
    """`by_task[tasks]`, but with a gradient that is summed in a fixed order on a CPU."""
    return F.embedding(tasks, by_task.flatten(1)).unflatten(1, by_task.shape[1:])


def run_prompted(
    backbone: Backbone, tokens: Tensor, prompts: Mapping[int, Tensor], *, all_outputs: bool = False
) -> Tensor:
    """The tokens that `backbone.pool` needs, or all outputs, with prompts (n or 1, L, D) that join at these blocks."""
    keep = ALL_TOKENS if all_outputs else slice(tokens.shape[1]) if backbone.pooling else CLASS_TOKEN
    for block in range(backbone.depth):
        if block in prompts:
            tokens = torch.cat([tokens, prompts[block].expand(len(tokens), -1, -1)], dim=1)
        tokens = backbone.run_block(block, tokens, keep=keep if block == backbone.depth - 1 else ALL_TOKENS)
    return tokens
