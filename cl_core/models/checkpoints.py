"""Finds the ViT in a checkpoint, and accounts for each of its tensors. A mismatch raises `ValueError`."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

_UNUSED_BY_FEATURES = re.compile(
    r"\w*(head|classifier|decoder|projector|projection|predictor|pooler|logit|prototypes|queue|criterion|loss)\w*"
    r"|fc\d*|linear|proj|center|mask_token"
)
"""Matches the first part of a tensor's name: what classification and pretraining put on top of a ViT."""


def nested_models(checkpoint: Mapping[Any, Any], marker: str) -> dict[str, dict[str, Tensor]]:
    """The tensors of each model in a checkpoint, by the prefix of their names. Each model has one named `marker`."""
    tensors = dict(_flattened(checkpoint))
    prefixes = [name.removesuffix(marker) for name in tensors if f".{name}".endswith(f".{marker}")]
    return {
        prefix: {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
        for prefix in prefixes
    }


def only_model(models: dict[str, dict[str, Tensor]]) -> dict[str, Tensor]:
    """The tensors of the one model among `nested_models`."""
    if len(models) > 1:
        raise ValueError(
            f"it is a training checkpoint with {len(models)} ViTs, under {' and '.join(map(repr, models))}. "
            "Save the tensors of the one that you mean in a file of their own."
        )
    return next(iter(models.values()))


def require_match(vit: nn.Module, checkpoint: Mapping[str, Any]) -> None:
    """Refuse a checkpoint that lacks a tensor of the ViT, or has one that the features might depend on besides."""
    expected = vit.state_dict()
    given = {name: value for name, value in checkpoint.items() if isinstance(value, Tensor)}
    unused = [name for name in given if name not in expected and not _UNUSED_BY_FEATURES.fullmatch(name.split(".")[0])]
    faults = {
        "missing": [name for name in expected if name not in given],
        "not in the architecture": unused,
        "of another shape": [name for name in expected if name in given and given[name].shape != expected[name].shape],
        "quantized": [
            name
            for name, value in expected.items()
            if name in given and value.is_floating_point() and given[name].element_size() == 1
        ],
    }
    if found := [f"{fault}: {_some(names)}" for fault, names in faults.items() if names]:
        raise ValueError(f"it has tensors {'; '.join(found)}. Name the architecture that it was trained with.")


def require_npz_match(vit: Any, path: Path) -> None:
    """The same for a JAX checkpoint that timm has loaded. timm reads the arrays that it needs and no others."""
    if not isinstance(vit.fc_norm, nn.Identity):
        raise ValueError("timm reads no fc_norm from a JAX checkpoint. Convert it to timm's format.")
    with np.load(path) as arrays:
        prefix = min((name for name in arrays if name.endswith("embedding/kernel")), key=len)[
            : -len("embedding/kernel")
        ]
        shapes = {name.removeprefix(prefix): arrays[name].shape for name in arrays if name.startswith(prefix)}
    # Positions and the patch projection are left out, since they are resampled.
    passed_over = re.compile(r"(head|pre_logits)/.*|.*pos_embedding|embedding/kernel|pos_embed|patch_embed.proj.weight")
    given = sum(int(np.prod(shape)) for name, shape in shapes.items() if not passed_over.fullmatch(name))
    expected = sum(value.numel() for name, value in vit.named_parameters() if not passed_over.fullmatch(name))
    heads = next(shape[-2] for name, shape in shapes.items() if name.endswith("query/kernel"))
    if (given, heads) != (expected, vit.blocks[0].attn.num_heads):
        raise ValueError(
            f"it has {given:,} parameters and {heads} attention heads, where the architecture has {expected:,} and "
            f"{vit.blocks[0].attn.num_heads}. Name the architecture that it was trained with."
        )


def _flattened(checkpoint: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for key, value in checkpoint.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, Tensor):
            yield f"{prefix}{key}", value


def _some(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")
