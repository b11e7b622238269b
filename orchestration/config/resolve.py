"""Merges layers of settings into a checked `Config`, or says in one message what is wrong.

Only a user's own method makes this import PyTorch, which takes seconds.
"""

import json
import os
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from cl_core.data.sources import require_source
from cl_core.errors import InputError
from cl_core.methods import find_settings
from cl_core.settings import Settings
from orchestration.config.layers import Layer, Overrides, flatten, override_layer, recipe_layers, with_chosen_protocol
from orchestration.config.schema import Config, nest
from orchestration.config.values import explain, origin, require_unicode, suggestion, typed


def load_config(recipe: str | os.PathLike[str], overrides: Overrides = ()) -> Config:
    return resolve([*recipe_layers(recipe), override_layer(overrides)])


def overridden(stored: dict[str, Any], overrides: Overrides) -> Config:
    """A stored configuration with overrides."""
    return resolve([Layer(flatten(stored)), override_layer(overrides)])


def resolve(layers: list[Layer]) -> Config:
    return resolve_each([layers])[0]


def resolve_each(stacks: list[list[Layer]]) -> list[Config]:
    """One config per stack of layers. A user's setting that all of them would ignore is refused."""
    configs = [_merge(layers) for layers in stacks]
    ignored = [config.all_ignored() for config in configs]
    layers = stacks[0]
    for position, layer in enumerate(layers):
        for key in layer.values if layer.folder else ():
            if not all(key in reasons for reasons in ignored):
                continue
            # A file's setting that only a later override switches off is no mistake.
            if not layer.file or key in _merge(layers[: position + 1]).all_ignored():
                raise InputError(f"{key}{origin(layer)} would be ignored, because {ignored[0][key]}. Remove it.")
    return configs


def require_paths(config: Config) -> None:
    """Refuse data or weights that this machine lacks. Nothing is read."""
    require_source(*config.data.sources)
    weights = config.backbone.weights
    if weights not in ("pretrained", "random") and not os.path.isfile(weights):  # noqa: PTH113 (pathlib raises)
        raise InputError(f"backbone.weights is {weights!r}, which is not `pretrained`, `random` or a file.")


def known_fields(group: type[Settings], method: str, prefix: str = "") -> dict[str, FieldInfo]:
    fields: dict[str, FieldInfo] = {}
    for name, field in group.model_fields.items():
        inner = find_settings(method) if prefix + name == "method" else field.annotation
        if isinstance(inner, type) and issubclass(inner, Settings):
            fields |= known_fields(inner, method, f"{prefix}{name}.")
        else:
            fields[prefix + name] = field
    return fields


def explicit_values(layers: list[Layer]) -> dict[str, Any]:
    """What the layers set, as one layer's values that mean the same in any folder. They are not yet checked."""
    layers = with_chosen_protocol(layers)
    values = _gather(layers)[0]
    set_at = {key: position for position, layer in enumerate(layers) for key in layer.values}
    # A list of tasks replaces a weaker layer's count. In one layer, the two would contradict each other.
    for key in ("data.task_classes", "data.task_sizes"):
        replaces = isinstance(listed := values.get(key), list) and listed and set_at[key] > set_at.get("data.tasks", -1)
        if replaces and str(values.get("data.tasks", "auto")) not in ("auto", str(len(values[key]))):
            del values["data.tasks"]
    return json.loads(json.dumps(values, default=str))


def _gather(layers: list[Layer]) -> tuple[dict[str, Any], dict[str, Layer]]:
    """The winning value of each key, and the layer that it came from."""
    named = [(at, layer.values["method.name"]) for at, layer in enumerate(layers) if "method.name" in layer.values]
    named = [(at, name.lower() if isinstance(name, str) and ":" not in name else name) for at, name in named]
    method = named[-1][1] if named else "cpg"
    chosen_at = next((at for at, name in named if name == method), 0)
    fields = known_fields(Config, method)
    values, origins = {}, {}
    for position, layer in enumerate(layers):
        for key, value in layer.values.items():
            if key in fields:
                values[key], origins[key] = typed(value, fields[key], layer), layer
                require_unicode(key, values[key])
            elif not (key.startswith("method.") and position < chosen_at):  # else it was the replaced method's
                raise InputError(f"{key}{origin(layer)} is not a setting. {suggestion(key, [*fields, 'footing'])}")
    return values | {"method.name": method}, origins


def _merge(layers: list[Layer]) -> Config:
    layers = with_chosen_protocol(layers)
    values, origins = _gather(layers)
    try:
        config = Config.model_validate(nest(values))
    except ValidationError as error:
        raise InputError(explain(error.errors(), values, origins)) from None
    _require_one_task_count(config, layers)
    return config


def _require_one_task_count(config: Config, layers: list[Layer]) -> None:
    """A list of tasks replaces a weaker layer's `data.tasks`, and must agree with any other."""
    if config.data.task_classes or config.data.task_sizes:
        key = "data.task_classes" if config.data.task_classes else "data.task_sizes"
        listed_at = max(position for position, layer in enumerate(layers) if key in layer.values)
        counts = [layer for layer in layers[listed_at:] if "data.tasks" in layer.values]
        if counts and str(count := counts[-1].values["data.tasks"]) not in ("auto", str(config.data.tasks)):
            raise InputError(
                f"data.tasks{origin(counts[-1])} is {count}, but {key} lists {config.data.tasks}. Remove one of them."
            )
