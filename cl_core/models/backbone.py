"""A pretrained timm vision transformer that takes prompts and adapters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import is_dataclass
from functools import cache, partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.data.batches import Batch
from cl_core.data.settings import Channels
from cl_core.errors import InputError
from cl_core.models import cpu_kernels
from cl_core.models.adapters import BlockAdapters, attached
from cl_core.models.block import ALL_TOKENS, CLASS_TOKEN, Prefix, attend_in_chunks, attend_to_prompt, is_bare
from cl_core.models.frozen_passes import FrozenPasses
from cl_core.models.pretrained import Pretrained
from cl_core.precision import allowing_tf32

_MOST_GRAPHS = 256
"""EvoPrompt's sequence grows in each block, so it needs a graph for each block, batch size and mode."""
PromptSource = Callable[[int, Tensor], Tensor | Prefix | None]
"""Maps (block, the class tokens entering it) to that block's prompt (n or 1, length, width), prefix, or None.
Where the model pools its patches, their mean stands in for the class token."""
Adapters = Sequence[BlockAdapters | None]
"""By block. Blocks past its end have none."""
Summary = Callable[["Backbone", Tensor], Tensor]
"""Maps the tokens that leave a block to a row for each image. A dataclass's is cached under its `repr`."""


class Backbone(nn.Module):
    """Runs a ViT block by block. It starts frozen, and a method may unfreeze, wrap or hook any of its layers.

    Mixed precision lives here alone: tokens enter and leave each call in the weights' own precision.
    """

    rope: Tensor | None
    pretrained_at: Callable[[int], "Backbone"]
    """Loads another copy, with the pretrained weights, for images of this side."""

    def __init__(self, vit: Any, image_size: int, mean: Channels, std: Channels) -> None:
        from timm.layers import Attention
        from timm.models.vision_transformer import Block

        super().__init__()
        self.vit = vit.requires_grad_(False).eval()
        self.image_size, self.mean, self.std = image_size, mean, std
        self.width: int = vit.embed_dim
        self.depth = len(vit.blocks)
        self.patches: int = vit.patch_embed.num_patches
        self.pooling = pooling_of(vit)
        self.bf16 = self.tf32 = False
        self._kept_patches: Tensor | None = None
        self._summaries: Mapping[int, Summary] = {}
        self._frozen_passes: FrozenPasses | None = None
        self._recorded: dict[int, Tensor] = {}
        self._attend: Callable[..., Tensor] = attend_in_chunks
        self._padding = vit.patch_embed.img_size[0] - image_size
        self._standard_blocks = all(
            type(block) is Block and type(block.attn) is Attention and block.attn.gate is None for block in vit.blocks
        )
        self._own_modules = list(vit.modules())
        self._own_layers = [list(block.modules()) for block in vit.blocks]
        self._own_types = [list(map(type, layers)) for layers in self._own_layers]
        for module in self._own_modules:
            if hasattr(module, "qkv_bias_separate"):  # or EVA's attention reads `qkv.weight`, past any adapter
                module.qkv_bias_separate = True
        with torch.no_grad():
            tokens, rope = self._embed(torch.zeros(1, 3, image_size, image_size))
        self.own_tokens: int = tokens.shape[1]
        self.register_buffer("rope", rope, persistent=False)
        self._pretrained = Pretrained(self)
        self._cached_names: Callable[[], set[str]] | None = None

    def train(self, mode: bool = True) -> Self:
        """The pretrained layers stay in evaluation mode. Those that a method has added follow `mode`."""
        super().train(mode)
        for module in (self, *self._own_modules):
            module.training = False
        return self

    def pretrained_names(self) -> set[str]:
        """The tensors of its state that are frozen and still have their pretrained values."""
        return self._cached_names() if self._cached_names else self._pretrained.unchanged(self)

    @contextmanager
    def unchanging(self) -> Iterator[None]:
        """Nothing writes to it within the block, so its tensors' checksums are taken once at most."""
        self._cached_names = cache(partial(self._pretrained.unchanged, self))
        try:
            yield
        finally:
            self._cached_names = None

    def pretrained_copy(self, side: int) -> "Backbone":
        """The pretrained backbone for images of this side, on this one's device and in its precision."""
        copy = self.pretrained_at(side).to(next(self.parameters()))
        copy.bf16, copy.tf32 = self.bf16, self.tf32
        return copy

    def is_unchanged(self) -> bool:
        """Whether it is as it was loaded: frozen, with no layer added, hooked or altered."""
        own_layers = list(self.vit.modules()) == self._own_modules and all(map(is_bare, (self, *self._own_modules)))
        return own_layers and self.pretrained_names() == self.state_dict().keys()

    def forward(
        self, images: Tensor, prompt_for: PromptSource | None = None, *, adapters: Adapters | None = None
    ) -> Tensor:
        """Features (n, width), pooled as the model does it for its own classifier."""
        return self.features(self.embed(images), prompt_for, adapters=adapters)

    def embed(self, images: Tensor) -> Tensor:
        """The tokens (n, count, width) that enter the first block, class token first."""
        with self._mixed_precision(images):
            tokens = self._embed(images)[0].to(images.dtype)
        if self._kept_patches is None:
            return tokens
        leading, patches = tokens.split([tokens.shape[1] - self.patches, self.patches], dim=1)
        return torch.cat([leading, patches.take_along_dim(self._kept_patches[..., None], dim=1)], dim=1)

    @contextmanager
    def keeping(self, patches: Tensor | None) -> Iterator[None]:
        """Within the block, `embed` gives only these patches (n, count) of each image. None keeps them all."""
        self._kept_patches = patches
        try:
            yield
        finally:
            self._kept_patches = None

    @contextmanager
    def recording(self, summaries: Mapping[int, Summary]) -> Iterator[dict[int, Tensor]]:
        """Gathers summaries of the image's own tokens as they leave these blocks. A later pass replaces an earlier."""
        self._summaries, self._recorded = summaries, {}
        try:
            yield self._recorded
        finally:
            self._summaries, self._recorded = {}, {}

    @contextmanager
    def caching(self) -> Iterator[None]:
        """Within the block, passes with no prompt and nothing to train use the feature cache. It is for a CPU."""
        outer, self._frozen_passes = self._frozen_passes, FrozenPasses(self, self._own_modules)
        try:
            yield
        finally:
            self._frozen_passes = outer

    @contextmanager
    def full_precision(self, like: Tensor) -> Iterator[None]:
        """Neither bf16 nor TF32, for an adapter or hook that gathers statistics within a block."""
        with torch.autocast(like.device.type, enabled=False), self.using_tf32(False):
            yield

    def using_tf32(self, on: bool) -> AbstractContextManager[None]:
        """Switches TF32 within the block, if this backbone uses it at all."""
        return allowing_tf32(on) if self.tf32 else nullcontext()

    def compile_blocks(self) -> None:
        """All standard blocks share one compiled function, so compiling costs the same at any depth."""
        if not self._standard_blocks:
            raise InputError("train.compile needs timm's standard ViT block, which this backbone lacks. Remove it.")
        # Graphs for dynamic shapes overlap, so a micro-batch could be recomputed by another one than its first.
        compiled = torch.compile(attend_to_prompt, dynamic=False)

        def attend(*arguments: Any) -> Tensor:
            # The loop's interception of dropout would break the graph.
            with torch._C.DisableTorchFunction(), torch._dynamo.config.patch(cache_size_limit=_MOST_GRAPHS):
                return compiled(*arguments)

        self._attend = attend

    def features(
        self, tokens: Tensor, prompt_for: PromptSource | None = None, *, adapters: Adapters | None = None
    ) -> Tensor:
        """From embedded tokens, the features (n, width)."""
        output = self._output(tokens, prompt_for, adapters)
        return output if self.pooling else self.final_norm(output)

    def class_token(
        self, tokens: Tensor, prompt_for: PromptSource | None = None, *, adapters: Adapters | None = None
    ) -> Tensor:
        """From embedded tokens, the class token (n, width) that leaves the last block."""
        if self.pooling:
            raise InputError(
                f"The method reads the class token, but the backbone's features come from {self.pooling} pooling. "
                "Call `backbone.features`, or set backbone.pooling=class-token to read that token all the same."
            )
        return self._output(tokens, prompt_for, adapters)

    def query(self, batch: Batch, tokens: Tensor) -> Tensor:
        """Without prompts: the class token before the final norm, or the features of a model that pools.

        A test image's is cached while the backbone is unchanged.
        """
        return batch.remembered("query", lambda: self.features(tokens) if self.pooling else self.class_token(tokens))

    @property
    def pooled_tokens(self) -> slice:
        """The tokens that `pool` needs from the last block."""
        return ALL_TOKENS if self.pooling else CLASS_TOKEN

    def pool(self, tokens: Tensor) -> Tensor:
        """Features (n, width) from the tokens that leave the last block, without any prompts."""
        if self.pooling:
            return self.vit.forward_head(self.vit.norm(tokens), pre_logits=True)
        return self.final_norm(tokens[:, 0])

    def _output(self, tokens: Tensor, prompt_for: PromptSource | None, adapters: Adapters | None) -> Tensor:
        """The class token before the final norm, or the features of a model that pools."""
        is_named = not prompt_for and all(map(is_dataclass, self._summaries.values()))
        if not (is_named and self._frozen_passes and self._frozen_passes.serves(tokens, adapters)):
            return self._run_blocks(tokens, prompt_for, adapters)

        def run(unknown: Tensor) -> list[Tensor]:
            return [self._run_blocks(unknown, None, adapters), *(self._recorded[block] for block in self._summaries)]

        names = ["output", *map(repr, self._summaries.items())]
        output, *summaries = self._frozen_passes.results(tokens, adapters, names, run)
        self._recorded.update(zip(self._summaries, summaries, strict=True))
        return output

    def _run_blocks(self, tokens: Tensor, prompt_for: PromptSource | None, adapters: Adapters | None) -> Tensor:
        for index in range(self.depth):
            prompt = prompt_for(index, self._summary(tokens)) if prompt_for else None
            keep = self.pooled_tokens if index == self.depth - 1 else ALL_TOKENS
            own = adapters[index] if adapters and index < len(adapters) else None
            tokens = self.run_block(index, tokens, prompt, keep=keep, adapters=own)
        return self.pool(tokens) if self.pooling else tokens[:, 0]

    def _summary(self, tokens: Tensor) -> Tensor:
        return tokens[:, 0] if self.pooling in (None, "distilled") else tokens[:, self.vit.num_prefix_tokens :].mean(1)

    def run_block(
        self,
        index: int,
        tokens: Tensor,
        prompt: Tensor | Prefix | None = None,
        *,
        keep: slice = ALL_TOKENS,
        adapters: BlockAdapters | None = None,
    ) -> Tensor:
        """Run one block and return the tokens to `keep`. The prompt is attended to and then dropped.

        A prompt that is to stay in the sequence is appended to `tokens`. Having no position, it acts there exactly
        as it would in front.
        """
        if index not in self._summaries:
            return self._run_block(index, tokens, prompt, keep, adapters)
        whole = self._run_block(index, tokens, prompt, ALL_TOKENS, adapters)
        self._recorded[index] = self._summaries[index](self, whole[:, : self.own_tokens])
        may_be_cached = self._frozen_passes and not torch.is_grad_enabled() and cpu_kernels.serves(tokens)
        if may_be_cached and keep != ALL_TOKENS and self._takes_fast_path(index, adapters):
            # Runs without a readout share this entry, and a lone class token is rounded differently.
            return self._run_block(index, tokens, prompt, keep, adapters)
        return whole[:, keep]

    def _run_block(
        self, index: int, tokens: Tensor, prompt: Tensor | Prefix | None, keep: slice, adapters: BlockAdapters | None
    ) -> Tensor:
        block, fast = self.vit.blocks[index], self._takes_fast_path(index, adapters)
        hooks = attached(block, adapters) if adapters else nullcontext()
        with self._mixed_precision(tokens), cpu_kernels.onednn_linears(tokens), hooks:
            if fast:
                return (attend_to_prompt if adapters else self._attend)(block, tokens, prompt, keep)
            if not isinstance(prompt, Prefix):
                return self._run_joined(index, tokens, prompt)[:, : tokens.shape[1]][:, keep]
            own = self._own_layers[index][0]
            if not (block is own and block.attn in self._own_layers[index] and all(map(is_bare, (own, own.attn)))):
                raise InputError(
                    f"Block {index + 1} gets a prefix, which cannot pass through a wrapper or hook on the whole block "
                    "or its attention. Adapt the layers within them, or pass `adapters`."
                )
            return attend_to_prompt(block, tokens, prompt, ALL_TOKENS)[:, keep]

    def require_prefixes(self, blocks: int, setting: str) -> None:
        """Refuse a backbone whose first so many blocks cannot take a `Prefix`."""
        if not self._standard_blocks:
            raise InputError(
                "The method adds rows to the attention's keys and values, which needs timm's standard ViT block. "
                "Set backbone.name to a model that has it, such as vit_base_patch16_224."
            )
        if blocks > self.depth:
            raise InputError(f"{setting} is {blocks}, but the backbone has only {self.depth} blocks.")

    def final_norm(self, tokens: Tensor) -> Tensor:
        return self.vit.fc_norm(self.vit.norm(tokens))

    def _takes_fast_path(self, index: int, adapters: BlockAdapters | None) -> bool:
        """Only timm's own layers, with no hook, are sure to allow `attend_to_prompt`'s short cuts."""
        layers = list(self.vit.blocks[index].modules())
        plain = list(map(type, layers)) == self._own_types[index] and all(map(is_bare, layers))
        mixes_tokens = adapters is not None and (adapters.attention or "attn" in adapters.layers)
        return self._standard_blocks and plain and not mixes_tokens

    @contextmanager
    def _mixed_precision(self, like: Tensor) -> Iterator[None]:
        with torch.autocast(like.device.type, torch.bfloat16, enabled=self.bf16), self.using_tf32(True):
            yield

    def _embed(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        if self._padding:
            images = F.pad(images, (0, self._padding, 0, self._padding))
        embedded = self.vit._pos_embed(self.vit.patch_embed(images))
        tokens, rope = embedded if isinstance(embedded, tuple) else (embedded, None)
        return self.vit.norm_pre(tokens), rope

    def _run_joined(self, index: int, tokens: Tensor, prompt: Tensor | None) -> Tensor:
        """The plain way, for any kind of block: append the prompt and run the block as it is."""
        if prompt is not None:
            tokens = torch.cat([tokens, prompt.expand(tokens.shape[0], -1, -1)], dim=1)
        if self.rope is None:
            return self.vit.blocks[index](tokens)
        rope = self.rope[index] if getattr(self.vit, "rope_mixed", False) else self.rope
        if added := tokens.shape[1] - self.own_tokens:
            # Rows are (sines, cosines). Prompts have no position, so theirs rotate by nothing.
            unrotated = rope.new_zeros(*rope.shape[:-2], added, rope.shape[-1])
            unrotated[..., rope.shape[-1] // 2 :] = 1
            rope = torch.cat([rope, unrotated], dim=-2)
        return self.vit.blocks[index](tokens, rope=rope)


def pooling_of(vit: Any) -> str | None:
    """How the model pools its tokens, such as `avg` or `map`. None means that it reads the class token alone."""
    if hasattr(vit, "dist_token"):
        return "distilled"
    return None if vit.global_pool in ("token", "") else vit.global_pool
