"""Runs each image through frozen weights once, and afterwards takes the result from the feature cache."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from cl_core.data.feature_cache import read_features, size_limit, write_features
from cl_core.models import cpu_kernels
from cl_core.models.adapters import Bottleneck
from cl_core.models.block import is_bare
from cl_core.models.pretrained import checksum

if TYPE_CHECKING:
    from cl_core.models.backbone import Adapters, Backbone

_ARITHMETIC = (2, version("torch"), version("timm"), torch.backends.cpu.get_cpu_capability(), cpu_kernels.has_bf16())
"""Raise the number with any change to what a block or a summary computes."""


class FrozenPasses:
    """An entry's key covers the embedded image, the layers, their weights and the precision. So it covers the image's
    contents and preprocessing too, and nothing that a method does to its input can get another image's features."""

    def __init__(self, backbone: "Backbone", own_modules: list[nn.Module]) -> None:
        self._backbone, self._own_modules = backbone, own_modules
        self._digests: dict[tuple[object, ...], bytes] = {}

    def serves(self, tokens: Tensor, adapters: "Adapters | None") -> bool:
        """Whether the pass is a function of weights that stay as they are, and of no code that a method has added."""
        if torch.is_grad_enabled() or not (cpu_kernels.serves(tokens) and size_limit()):
            return False
        vit, added = self._backbone.vit, list(_each(adapters).values())
        if list(vit.modules()) != self._own_modules or any(type(adapter) is not Bottleneck for adapter in added):
            return False
        layers = nn.ModuleList([vit, *added])
        is_plain = all(is_bare(layer) and not layer.training for each in layers for layer in each.modules())
        return is_plain and not any(parameter.requires_grad for parameter in layers.parameters())

    def results(
        self, tokens: Tensor, adapters: "Adapters | None", names: Sequence[str], run: Callable[[Tensor], list[Tensor]]
    ) -> list[Tensor]:
        """What `run` gives: a tensor (n, some width) for each of the `names`. It is given the images not yet known."""
        weights = self._digest(adapters)
        images = [hashlib.sha256(image).digest() for image in tokens.contiguous().numpy()]
        keys = [[hashlib.sha256(weights + image + name.encode()).digest() for name in names] for image in images]
        known = read_features([key for own in keys for key in own])
        if unknown := [number for number, own in enumerate(keys) if not all(key in known for key in own)]:
            new: dict[bytes, bytes] = {}
            for number, *rows in zip(unknown, *run(tokens[unknown]), strict=True):
                new.update(zip(keys[number], (row.numpy().tobytes() for row in rows), strict=True))
            write_features(new)
            known |= new
        columns = (bytearray().join(known[key] for key in column) for column in zip(*keys, strict=True))
        return [torch.frombuffer(column, dtype=torch.float32).view(len(tokens), -1).clone() for column in columns]

    def _digest(self, adapters: "Adapters | None") -> bytes:
        backbone, added = self._backbone, _each(adapters)
        layers = nn.ModuleList([backbone.vit, *added.values()])
        tensors = [*layers.parameters(), *layers.buffers()]
        options = [sorted(_plain_attributes(layer)) for layer in layers.modules()]
        state = (repr(options), backbone.bf16, backbone.pooling, *added)
        if (same := (*state, *((tensor.data_ptr(), tensor._version) for tensor in tensors))) not in self._digests:
            described = (_ARITHMETIC, repr(layers), state, [checksum(tensor) for tensor in tensors])
            self._digests[same] = hashlib.sha256(repr(described).encode()).digest()
        return self._digests[same]


def _each(adapters: "Adapters | None") -> dict[tuple[int, str], Any]:
    """By block and place."""
    return {
        (block, place): adapter
        for block, own in enumerate(adapters or ())
        if own
        for place, adapter in {"attention": own.attention, "branch": own.mlp, **own.by_layer()}.items()
        if adapter is not None
    }


def _plain_attributes(layer: nn.Module) -> Iterator[tuple[str, object]]:
    """Such as the number of heads, which no tensor's shape shows."""
    return ((name, value) for name, value in vars(layer).items() if isinstance(value, int | float | str))
