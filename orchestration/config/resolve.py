"""Merges layers of settings into a checked `Config`, or says in one message what is wrong."""

import difflib
import itertools
import json
import os
import reprlib
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from cl_core.errors import InputError
from cl_core.methods import find_method
from cl_core.models.loading import FOLDER_PREFIX
from cl_core.settings import LOCAL_PATH, Settings
from orchestration.config.layers import Layer, Overrides, flatten, override_layer, recipe_layers, with_chosen_protocol
from orchestration.config.schema import Config, nest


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
                raise InputError(f"{key}{_origin(layer)} would be ignored, because {ignored[0][key]}. Remove it.")
    return configs


def known_fields(group: type[Settings], method: str, prefix: str = "") -> dict[str, FieldInfo]:
    fields: dict[str, FieldInfo] = {}
    for name, field in group.model_fields.items():
        inner = find_method(method).Settings if prefix + name == "method" else field.annotation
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
                values[key], origins[key] = _typed(value, fields[key], layer), layer
                _require_unicode(key, values[key])
            elif not (key.startswith("method.") and position < chosen_at):  # else it was the replaced method's
                raise InputError(f"{key}{_origin(layer)} is not a setting. {_suggestion(key, [*fields, 'footing'])}")
    return values | {"method.name": method}, origins


def _merge(layers: list[Layer]) -> Config:
    layers = with_chosen_protocol(layers)
    values, origins = _gather(layers)
    try:
        config = Config.model_validate(nest(values))
    except ValidationError as error:
        raise InputError(_explain(error, values, origins)) from None
    _require_one_task_count(config, layers)
    return config


def _require_unicode(key: str, value: Any) -> None:
    """Refuse bytes of another encoding, which a path or an argument may hold and a run's record cannot."""
    try:
        json.dumps(value, ensure_ascii=False, default=str).encode()
    except UnicodeEncodeError:
        raise InputError(
            f"{key} is {value!a}, which is not UTF-8. If it is a path, rename it or name a link to it."
        ) from None


def _require_one_task_count(config: Config, layers: list[Layer]) -> None:
    """A list of tasks replaces a weaker layer's `data.tasks`, and must agree with any other."""
    if config.data.task_classes or config.data.task_sizes:
        key = "data.task_classes" if config.data.task_classes else "data.task_sizes"
        listed_at = max(position for position, layer in enumerate(layers) if key in layer.values)
        counts = [layer for layer in layers[listed_at:] if "data.tasks" in layer.values]
        if counts and str(count := counts[-1].values["data.tasks"]) not in ("auto", str(config.data.tasks)):
            raise InputError(
                f"data.tasks{_origin(counts[-1])} is {count}, but {key} lists {config.data.tasks}. Remove one of them."
            )


def _typed(value: Any, field: FieldInfo, layer: Layer) -> Any:
    """What the text means where pydantic cannot tell: none, a list without brackets, or a relative path."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, list):
        return [_as_chosen(item, field.annotation) if isinstance(item, str) else item for item in value]
    if not isinstance(value, str):
        return value
    if type(None) in get_args(field.annotation) and value.lower() in ("", "~", "null", "none"):
        return None
    if get_origin(field.annotation) is list:
        items = [] if value.lower() in ("~", "null") else value.split(",")
        return [_as_chosen(item.strip(), field.annotation) for item in items if item.strip()]
    if LOCAL_PATH in field.metadata and layer.folder and value:
        text = value.removeprefix(FOLDER_PREFIX)
        for folder, written in itertools.product((layer.folder, Path.cwd()), (text, text.replace("\\", "/"))):
            if os.path.exists(path := folder / os.path.expanduser(written)):  # noqa: PTH110, PTH111 (pathlib raises)
                return os.path.normpath(path)
    return _as_chosen(value, field.annotation)


def _as_chosen(text: str, annotation: Any) -> str:
    """The setting's own spelling, if the text is one of its choices in other letter case."""

    def choices(kind: Any) -> list[str]:
        return [kind] if isinstance(kind, str) else [choice for inner in get_args(kind) for choice in choices(inner)]

    return next((choice for choice in choices(annotation) if choice.lower() == text.strip().lower()), text)


def _origin(layer: Layer | None) -> str:
    return f" in {layer.file}" if layer and layer.file else ""


def _suggestion(key: str, known: list[str]) -> str:
    if members := [other for other in known if other.startswith(f"{key}.")]:
        return f"It is a group, with settings such as {members[0]}."
    same_ending = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = same_ending or difflib.get_close_matches(key[:100], known, n=1, cutoff=0)
    return f"Did you mean {nearest[0]}?"


def _explain(error: ValidationError, values: dict[str, Any], origins: dict[str, Layer]) -> str:
    def key_of(problem: Any) -> str | None:
        path = [str(part) for part in problem["loc"]]
        return next((key for end in range(len(path), 0, -1) if (key := ".".join(path[:end])) in values), None)

    problems = error.errors()
    key = key_of(problems[0])
    if key is None:
        return problems[0]["msg"].removeprefix("Value error, ") + "."
    # A setting with several forms fails once for each.
    wanted = [problem["msg"].split(", unable")[0] for problem in problems if key_of(problem) == key]
    forms = dict.fromkeys(text.removeprefix("Input should be ").removeprefix("Value error, ") for text in wanted)
    return f"{key}{_origin(origins[key])} is {reprlib.repr(values[key])}, but it should be {' or '.join(forms)}."
