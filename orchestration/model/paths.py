"""Keeps the paths of the user's machine out of a model."""

import os
from pathlib import PurePath
from typing import Any

from cl_core.data.settings import HIDDEN_PATH


def without_paths(value: Any) -> Any:
    """JSON values with `HIDDEN_PATH` for every absolute path."""
    if isinstance(value, dict):
        return {key: without_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_paths, value))
    return HIDDEN_PATH if _path_in(value) else value


def has_local_backbone(description: dict[str, Any]) -> bool:
    """Whether the model names its backbone by a path, and that is on this machine."""
    paths = [path for value in description["config"]["backbone"].values() if (path := _path_in(value))]
    return bool(paths) and all(os.access(path, os.R_OK) for path in paths)


def _path_in(value: Any) -> str | None:
    text = value.removeprefix("local-dir:") if isinstance(value, str) else ""
    return text if PurePath(text).is_absolute() else None
