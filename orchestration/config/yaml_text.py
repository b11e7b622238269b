"""Reads YAML with every value left as text. The settings decide types, so `1e-3` is a number and `007` a name."""

from pathlib import Path
from typing import Any

import yaml

from cl_core.errors import InputError


def parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        document = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return document


def to_yaml(document: dict[str, Any]) -> bytes:
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True).encode()
