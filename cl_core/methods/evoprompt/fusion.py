"""Blends a block's working memory into its reference memory, unit by unit."""

from typing import NamedTuple

import torch
from torch import Tensor

from cl_core.methods.evoprompt.alignment import transport
from cl_core.methods.evoprompt.settings import EvoPromptSettings


class Layer(NamedTuple):
    weight: Tensor
    """(units, inputs)"""
    attribution: Tensor
    """(units,): how active each unit is on correctly predicted images."""


class Memory(NamedTuple):
    """One block's two layers, in float64."""

    keys: Layer
    values: Layer


def align(working: Memory, reference: Memory, *, outputs: bool) -> tuple[Memory, dict[str, Tensor]]:
    """The working memory with its units in the reference's order, and the T of each layer that was matched."""
    plans = {"keys": transport(working.keys.weight, reference.keys.weight, working.keys.weight)}
    values = Layer(working.values.weight @ plans["keys"], working.values.attribution)
    if outputs:
        # As in the official code, the masses come from the values before their inputs were matched.
        plans["values"] = transport(values.weight, reference.values.weight, working.values.weight)
        values = _moved(values, plans["values"])
    return Memory(_moved(working.keys, plans["keys"]), values), plans


def working_share(working: Tensor, reference: Tensor, base: float, strength: float) -> Tensor:
    """λ in [0, 1] for each unit, from both attributions: above `base` where the unit matters more to the new task."""
    gain = (strength * (_rescaled(working) - _rescaled(reference))).clamp(-1, 1)
    return base + torch.where(gain < 0, base * gain, (1 - base) * gain)


def fuse(working: Layer, reference: Layer, settings: EvoPromptSettings) -> tuple[Layer, Tensor]:
    """The new reference layer, and the λ that made it."""
    share = working_share(
        working.attribution, reference.attribution, settings.lambda_base, settings.attribution_strength
    )
    weight = torch.lerp(reference.weight, working.weight, share[:, None])
    return Layer(weight, torch.maximum(reference.attribution, working.attribution)), share


def _moved(layer: Layer, plan: Tensor) -> Layer:
    # Columns sum to 1 only nearly. Rescaling would blow that up into a ranking of units that are all equal.
    equal = layer.attribution.min() == layer.attribution.max()
    return Layer(plan.T @ layer.weight, layer.attribution if equal else plan.T @ layer.attribution)


def _rescaled(attribution: Tensor) -> Tensor:
    """From 0 for the least active unit to 1 for the most, and zeros if all are equal."""
    above_least = attribution - attribution.min()
    return above_least / above_least.max() if above_least.any() else above_least
