"""Gathers settings from a recipe, the recipes that it extends, and overrides, before any is checked."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cl_core.errors import InputError
from orchestration.config.catalogue import shipped_settings
from orchestration.config.yaml_text import parse_yaml, read_yaml

Overrides = Mapping[str, Any] | Iterable[str]
"""Values by dotted key, or `key=value` texts as on the command line."""


@dataclass(frozen=True)
class Layer:
    values: dict[str, Any]
    """By dotted key."""
    folder: Path | None = None
    """Where its relative paths start. Only what a user wrote has one."""
    file: Path | None = None


def recipe_layers(recipe: str | os.PathLike[str], _extending: tuple[Path, ...] = ()) -> list[Layer]:
    file = Path(recipe).expanduser()
    if not file.is_file():
        return [Layer(flatten(settings)) for settings in shipped_settings(os.fspath(recipe))]
    if file.resolve() in _extending:
        raise InputError(f"{file} extends itself.")
    values = flatten(read_yaml(file))
    parent = values.pop("extends", None)
    own = Layer(values, file.absolute().parent, file)
    if parent is None:
        return [own]
    beside = file.parent / str(parent)
    return [*recipe_layers(beside if beside.is_file() else str(parent), (*_extending, file.resolve())), own]


def override_layer(overrides: Overrides) -> Layer:
    if isinstance(overrides, Mapping):
        return Layer(flatten(overrides), Path.cwd())
    values = {}
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, text = split_assignment(override)
        values[key] = parse_yaml(text, f"The value of {key}") if text.startswith("[") else text
    return Layer(values, Path.cwd())


def split_assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"{text!r} is not a setting. Write key=value, such as train.epochs=2.")
    return plain_key(key), value


def plain_key(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def flatten(document: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in document.items():
        key = prefix + plain_key(str(name))
        found = flatten(value, f"{key}.") if isinstance(value, Mapping) else {key: value}
        if twice := found.keys() & values.keys():
            raise InputError(f"{min(twice)} is set twice. Remove one.")
        values |= found
    return values
