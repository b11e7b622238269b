"""timm's standard ViT block, with prompts, and without the work whose result would be dropped."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.models import cpu_kernels

ALL_TOKENS, CLASS_TOKEN = slice(None), slice(1)


class Prefix(NamedTuple):
    """Rows (n or 1, length, width) that join a block's keys and values after their projections."""

    keys: Tensor
    values: Tensor


def is_bare(layer: nn.Module) -> bool:
    """Whether calling it runs its class's `forward` and nothing else."""
    hooks = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks
    return not hooks and "forward" not in vars(layer)


def attend_to_prompt(block: Any, tokens: Tensor, prompt: Tensor | Prefix | None, keep: slice) -> Tensor:
    """The tokens to `keep`, after the block. Prompts get keys and values only."""
    attention = block.attn
    inner = attention.num_heads * attention.head_dim
    qkv = attention.qkv

    def project(normed: Tensor, rows: slice) -> tuple[Tensor, ...]:
        if type(qkv) is nn.Linear and is_bare(qkv):
            projected = F.linear(normed, qkv.weight[rows], None if qkv.bias is None else qkv.bias[rows])
        else:
            projected = qkv(normed)[..., rows]
        return projected.unflatten(-1, (-1, attention.num_heads, attention.head_dim)).permute(2, 0, 3, 1, 4).unbind()

    def extend(own: Tensor, rows: Tensor) -> Tensor:
        return torch.cat([own, rows.to(own.dtype).expand(own.shape[0], -1, -1, -1)], dim=2)  # `len` would fix ONNX's n

    normed = block.norm1(tokens)
    if keep == ALL_TOKENS or not is_bare(qkv):  # an adapter sees each token once
        query, key, value = project(normed, slice(None))
        query = query[:, :, keep]
    else:
        (query,), (key, value) = project(normed[:, keep], slice(inner)), project(normed, slice(inner, None))
    if isinstance(prompt, Tensor):
        key, value = map(extend, (key, value), project(block.norm1(prompt), slice(inner, None)))
    query, key = attention.q_norm(query).to(value.dtype), attention.k_norm(key).to(value.dtype)
    if isinstance(prompt, Prefix):
        by_head = (rows.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2) for rows in prompt)
        key, value = map(extend, (key, value), by_head)
    mixed = cpu_kernels.attention(query, key, value).transpose(1, 2).flatten(2)
    tokens = tokens[:, keep] + block.drop_path1(block.ls1(attention.proj(attention.norm(mixed))))
    return tokens + block.drop_path2(block.ls2(block.mlp(block.norm2(tokens))))


def attend_in_chunks(block: Any, tokens: Tensor, prompt: Tensor | Prefix | None, keep: slice) -> Tensor:
    """The same, but on a CPU and without gradients a few images at a time."""
    if torch.is_grad_enabled() or not cpu_kernels.serves(tokens):
        return attend_to_prompt(block, tokens, prompt, keep)
    size = max(1, cpu_kernels.TOKENS_AT_ONCE // tokens.shape[1])

    def chunk(rows: Any, start: int) -> Any:
        if isinstance(rows, Prefix):
            return Prefix(chunk(rows.keys, start), chunk(rows.values, start))
        return rows if rows is None or len(rows) == 1 else rows[start : start + size]

    starts = range(0, len(tokens), size)
    return torch.cat([attend_to_prompt(block, chunk(tokens, at), chunk(prompt, at), keep) for at in starts])
