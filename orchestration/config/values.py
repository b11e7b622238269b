"""Reads a setting's value from the user's text, and words what is wrong with it."""

import difflib
import itertools
import json
import os
import reprlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic.fields import FieldInfo

from cl_core.errors import InputError
from cl_core.models.settings import FOLDER_PREFIX
from cl_core.settings import LOCAL_PATH
from orchestration.config.layers import Layer
from orchestration.config.yaml_text import parse_yaml


def require_unicode(key: str, value: Any) -> None:
    """Refuse bytes of another encoding, which a path or an argument may hold and a run's record cannot."""
    try:
        json.dumps(value, ensure_ascii=False, default=str).encode()
    except UnicodeEncodeError:
        raise InputError(
            f"{key} is {value!a}, which is not UTF-8. If it is a path, rename it or name a link to it."
        ) from None


def as_list(name: str, values: Any) -> list[Any]:
    """Refuse a lone value where several belong. A text would otherwise be read letter by letter."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InputError(f"{name} is {values!r}, but it should be a list, such as [{values!r}].")
    return list(values)


def listed(value: Any) -> list[Any]:
    """For a setting that takes one value or several."""
    return value if isinstance(value, list) else [value]


def typed(value: Any, field: FieldInfo, layer: Layer) -> Any:
    """What the text means where pydantic cannot tell: none, a list without brackets, or a relative path."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, list | tuple) and LOCAL_PATH in field.metadata:
        return [typed(item, field, layer) for item in value]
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
        if list[str] in get_args(field.annotation) and value.startswith("[") and value.endswith("]"):
            return typed(parse_yaml(value, f"The list {value}"), field, layer)
    return _as_chosen(value, field.annotation)


def _as_chosen(text: str, annotation: Any) -> str:
    """The setting's own spelling, if the text is one of its choices in other letter case."""

    def choices(kind: Any) -> list[str]:
        return [kind] if isinstance(kind, str) else [choice for inner in get_args(kind) for choice in choices(inner)]

    return next((choice for choice in choices(annotation) if choice.lower() == text.strip().lower()), text)


def origin(layer: Layer | None) -> str:
    return f" in {layer.file}" if layer and layer.file else ""


def suggestion(key: str, known: list[str]) -> str:
    if members := [other for other in known if other.startswith(f"{key}.")]:
        return f"It is a group, with settings such as {members[0]}."
    same_ending = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = same_ending or difflib.get_close_matches(key[:100], known, n=1, cutoff=0)
    return f"Did you mean {nearest[0]}?"


def explain(problems: list[Any], values: dict[str, Any], origins: dict[str, Layer]) -> str:
    def key_of(problem: Any) -> str | None:
        path = [str(part) for part in problem["loc"]]
        return next((key for end in range(len(path), 0, -1) if (key := ".".join(path[:end])) in values), None)

    key = key_of(problems[0])
    if key is None:
        return problems[0]["msg"].removeprefix("Value error, ") + "."
    # A setting with several forms fails once for each.
    wanted = [problem["msg"].split(", unable")[0] for problem in problems if key_of(problem) == key]
    forms = dict.fromkeys(text.removeprefix("Input should be ").removeprefix("Value error, ") for text in wanted)
    return f"{key}{origin(origins[key])} is {reprlib.repr(values[key])}, but it should be {' or '.join(forms)}."
