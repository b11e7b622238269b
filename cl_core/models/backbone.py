"""A frozen timm vision transformer that takes prompts."""

from collections.abc import Callable
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.transforms import Channels

PromptSource = Callable[[int, Tensor], Tensor | None]
"""Maps (block, the class tokens entering it) to that block's prompt (n or 1, length, width), or to None."""


class Backbone(nn.Module):
    """Mixed precision lives here alone: tokens enter and leave each call in the weights' own precision."""

    rope: Tensor | None

    def __init__(self, vit: Any, image_size: int, mean: Channels, std: Channels) -> None:
        from timm.layers import Attention
        from timm.models.vision_transformer import Block

        super().__init__()
        self.vit = vit.requires_grad_(False).eval()
        self.image_size, self.mean, self.std = image_size, mean, std
        self.width: int = vit.embed_dim
        self.depth = len(vit.blocks)
        self.bf16 = False
        self._padding = vit.patch_embed.img_size[0] - image_size
        self._standard_blocks = all(
            type(block) is Block and type(block.attn) is Attention and block.attn.gate is None for block in vit.blocks
        )
        with torch.no_grad():
            self.register_buffer("rope", self._embed(torch.zeros(1, 3, image_size, image_size))[1], persistent=False)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor, prompt_for: PromptSource | None = None) -> Tensor:
        """Features (n, width): the class token after the final norm."""
        tokens = self.embed(images)
        for index in range(self.depth):
            prompt = prompt_for(index, tokens[:, 0]) if prompt_for else None
            tokens = self.run_block(index, tokens, prompt, class_token_only=index == self.depth - 1)
        return self.final_norm(tokens[:, 0])

    def embed(self, images: Tensor) -> Tensor:
        """The tokens (n, count, width) that enter the first block, class token first."""
        with self._autocast(images):
            return self._embed(images)[0].to(images.dtype)

    def run_block(
        self, index: int, tokens: Tensor, prompt: Tensor | None = None, *, class_token_only: bool = False
    ) -> Tensor:
        """Run one block, in which the prompt's tokens are attended to and then dropped."""
        kept = 1 if class_token_only else tokens.shape[1]
        with self._autocast(tokens):
            if self._standard_blocks:
                return _attend_to_prompt(self.vit.blocks[index], tokens, prompt, kept)
            return self._run_joined(index, tokens, prompt)[:, :kept]

    def final_norm(self, tokens: Tensor) -> Tensor:
        return self.vit.fc_norm(self.vit.norm(tokens))

    def _autocast(self, like: Tensor) -> torch.autocast:
        return torch.autocast(like.device.type, torch.bfloat16, enabled=self.bf16)

    def _embed(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        if self._padding:
            images = F.pad(images, (0, self._padding, 0, self._padding))
        embedded = self.vit._pos_embed(self.vit.patch_embed(images))
        tokens, rope = embedded if isinstance(embedded, tuple) else (embedded, None)
        return self.vit.norm_pre(tokens), rope

    def _run_joined(self, index: int, tokens: Tensor, prompt: Tensor | None) -> Tensor:
        """The plain way, for any kind of block: append the prompt and run the block as it is."""
        if prompt is not None:
            tokens = torch.cat([tokens, prompt.expand(len(tokens), -1, -1)], dim=1)
        if self.rope is None:
            return self.vit.blocks[index](tokens)
        rope = self.rope[index] if getattr(self.vit, "rope_mixed", False) else self.rope
        if prompt is not None:
            # Rows are (sines, cosines). Prompts have no position, so theirs rotate by nothing.
            unrotated = rope.new_zeros(*rope.shape[:-2], prompt.shape[1], rope.shape[-1])
            unrotated[..., rope.shape[-1] // 2 :] = 1
            rope = torch.cat([rope, unrotated], dim=-2)
        return self.vit.blocks[index](tokens, rope=rope)


def _attend_to_prompt(block: Any, tokens: Tensor, prompt: Tensor | None, kept: int) -> Tensor:
    """timm's block without the work that would be dropped: prompts get keys and values only."""
    attention = block.attn
    inner = attention.num_heads * attention.head_dim
    weight, bias = attention.qkv.weight, attention.qkv.bias

    def project(normed: Tensor, rows: slice) -> tuple[Tensor, ...]:
        projected = F.linear(normed, weight[rows], None if bias is None else bias[rows])
        return projected.unflatten(-1, (-1, attention.num_heads, attention.head_dim)).permute(2, 0, 3, 1, 4).unbind()

    normed = block.norm1(tokens)
    if kept == tokens.shape[1]:
        query, key, value = project(normed, slice(None))
    else:
        (query,), (key, value) = project(normed[:, :kept], slice(inner)), project(normed, slice(inner, None))
    if prompt is not None:
        prompt_key, prompt_value = project(block.norm1(prompt), slice(inner, None))
        key = torch.cat([key, prompt_key.expand(len(tokens), -1, -1, -1)], dim=2)
        value = torch.cat([value, prompt_value.expand(len(tokens), -1, -1, -1)], dim=2)
    query, key = attention.q_norm(query).to(value.dtype), attention.k_norm(key).to(value.dtype)
    mixed = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
    tokens = tokens[:, :kept] + block.ls1(attention.proj(attention.norm(mixed)))
    return tokens + block.ls2(block.mlp(block.norm2(tokens)))
