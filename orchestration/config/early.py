"""Refuses what is plainly wrong before PyTorch is imported, which takes seconds. `resolve` then checks everything."""

import difflib
import os
from collections.abc import Collection
from typing import Any

from pydantic import ValidationError

from cl_core.data.settings import DataSettings
from cl_core.data.sources import require_source
from cl_core.errors import InputError
from cl_core.models.settings import BackboneSettings
from cl_core.settings import Settings
from cl_core.training.settings import TrainSettings
from orchestration.config.execution import Execution
from orchestration.config.layers import Layer, with_chosen_protocol
from orchestration.config.values import explain, origin, require_unicode, suggestion, typed

_GROUPS: dict[str, type[Settings]] = {
    "": Execution,
    "data.": DataSettings,
    "backbone.": BackboneSettings,
    "train.": TrainSettings,
}
"""Those whose modules import no PyTorch, by the start of their keys."""
_FIELDS = {prefix + name: field for prefix, group in _GROUPS.items() for name, field in group.model_fields.items()}


def refuse_early(layers: list[Layer], swept: Collection[str] = (), *, paths_are_here: bool = False) -> None:
    """Refuse unknown keys, and values that are wrong whatever the other settings are."""
    values, origins = {}, {}
    for layer in with_chosen_protocol(layers) if any(layer.recipe for layer in layers) else layers:
        for key, value in layer.values.items():
            if key not in _FIELDS and _is_meant_for_these_groups(key):
                raise InputError(f"{key}{origin(layer)} is not a setting. {suggestion(key, list(_FIELDS))}")
            if key in _FIELDS and key not in swept:
                values[key], origins[key] = typed(value, _FIELDS[key], layer), layer
                require_unicode(key, values[key])
    for prefix, group in _GROUPS.items():
        try:
            group.model_validate(
                {name: values[prefix + name] for name in group.model_fields if prefix + name in values}
            )
        except ValidationError as error:
            if of_one_key := [each for each in error.errors() if each["loc"] and f"{prefix}{each['loc'][0]}" in values]:
                raise InputError(explain(of_one_key, values, origins, prefix)) from None
    if paths_are_here:
        _require_paths(values)


def _is_meant_for_these_groups(key: str) -> bool:
    """Whether it lies in one of them, has a misspelt group, or lacks its group, as `epochs` does."""
    group, dot, _ = key.partition(".")
    if dot:
        return bool(difflib.get_close_matches(group + dot, _GROUPS, cutoff=0.8))
    return any(prefix + key in _FIELDS for prefix in _GROUPS)


def _require_paths(values: dict[str, Any]) -> None:
    if "data.source" in values:
        require_source(values["data.source"])
    weights = values.get("backbone.weights", "pretrained")
    if weights not in ("pretrained", "random") and not os.path.isfile(weights):  # noqa: PTH113 (pathlib raises)
        raise InputError(f"backbone.weights is {weights!r}, which is not `pretrained`, `random` or a file.")
