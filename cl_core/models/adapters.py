"""Small trainable modules beside a frozen backbone's layers, and how they are attached for one pass."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cl_core.errors import InputError

Adapter = Callable[[Tensor], Tensor]


class BlockAdapters(NamedTuple):
    """One block's adapters. Each reads tokens (n, count, inputs), and its result is added to its layer's output."""

    qkv: Adapter | None = None
    """Beside the fused query-key-value projection."""
    attention: Adapter | None = None
    """Beside the whole attention branch: it reads the residual stream before the norm, and adds to it."""
    mlp: Adapter | None = None
    """The same beside the MLP branch. Like `layers`, it may be shown only the tokens whose output is needed."""
    layers: Mapping[str, Adapter] = MappingProxyType({})
    """Beside any other layer, by its name within the block, such as `attn.proj` or `mlp.fc1`."""

    def by_layer(self) -> dict[str, Adapter]:
        return {**self.layers, **({"attn.qkv": self.qkv} if self.qkv else {})}


class LowRank(nn.Module):
    """LoRA's update x·Aᵀ·Bᵀ. B starts at zero, so that a new one changes nothing."""

    def __init__(self, inputs: int, outputs: int, rank: int) -> None:
        super().__init__()
        self.A = nn.Parameter(torch.empty(rank, inputs).uniform_(-(inputs**-0.5), inputs**-0.5))
        self.B = nn.Parameter(torch.zeros(outputs, rank))

    def forward(self, tokens: Tensor) -> Tensor:
        return low_rank(self.A, self.B, tokens)


def low_rank(down: Tensor, up: Tensor, tokens: Tensor) -> Tensor:
    return F.linear(F.linear(tokens, down), up)


class Bottleneck(nn.Sequential):
    """AdaptFormer's adapter: scale·Up(dropout(ReLU(Down(x)))). Up starts at zero."""

    def __init__(self, width: int, hidden: int, dropout: float = 0.1, scale: float = 0.1) -> None:
        down, up = nn.Linear(width, hidden), nn.Linear(hidden, width)
        for parameter in (down.bias, up.weight, up.bias):
            nn.init.zeros_(parameter)
        super().__init__(down, nn.ReLU(), nn.Dropout(dropout), up)
        self.scale = scale

    def forward(self, tokens: Tensor) -> Tensor:
        return self.scale * super().forward(tokens)


@contextmanager
def attached(block: nn.Module, adapters: BlockAdapters) -> Iterator[None]:
    """Within the `with`, the adapters act on the block, as forward hooks."""
    with ExitStack() as hooks:
        for name, adapter in adapters.by_layer().items():
            hooks.enter_context(_layer(block, name).register_forward_hook(partial(_add, adapter)))
        for number, branch in enumerate((adapters.attention, adapters.mlp), start=1):
            if branch:
                if next(name for name, _ in block.named_children()) != "norm1":
                    raise InputError(f"An adapter beside a branch needs a pre-norm block, not {type(block).__name__}.")
                stream: list[Tensor] = []
                start, end = _layer(block, f"norm{number}"), _layer(block, f"drop_path{number}")
                hooks.enter_context(start.register_forward_pre_hook(lambda _, x, stream=stream: stream.append(x[0])))
                hooks.enter_context(end.register_forward_hook(partial(_add_branch, branch, stream)))
        yield


def linear_layers(blocks: Iterable[nn.Module], inputs: int) -> dict[tuple[int, str], nn.Linear]:
    """The linear layers that read so many features, by block and name."""
    return {
        (index, name): layer
        for index, block in enumerate(blocks)
        for name, layer in block.named_modules()
        if isinstance(layer, nn.Linear) and layer.in_features == inputs
    }


def by_block(places: Iterable[tuple[int, str]], adapters: Iterable[Adapter]) -> list[BlockAdapters]:
    """Each adapter beside the layer of that block and name."""
    blocks: dict[int, dict[str, Adapter]] = defaultdict(dict)
    for (index, name), adapter in zip(places, adapters, strict=True):
        blocks[index][name] = adapter
    return [BlockAdapters(layers=blocks[index]) for index in range(max(blocks) + 1)]


def qkv_layers(blocks: Iterable[nn.Module]) -> list[Any]:
    """Each block's fused query-key-value projection. A backbone without one is refused."""
    return [_layer(block, "attn.qkv") for block in blocks]


def _layer(block: nn.Module, name: str) -> nn.Module:
    try:
        return block.get_submodule(name)
    except AttributeError:
        linear = ", ".join(name for name, layer in block.named_modules() if isinstance(layer, nn.Linear))
        raise InputError(f"The method adapts {name}, which this backbone's blocks lack. They have {linear}.") from None


def _add(adapter: Adapter, _: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> Tensor:
    return output + adapter(inputs[0])


def _add_branch(adapter: Adapter, stream: list[Tensor], _: nn.Module, __: Any, output: Tensor) -> Tensor:
    return output + adapter(stream.pop())
