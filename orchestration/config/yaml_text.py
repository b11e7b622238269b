"""Reads YAML with every value left as text. The settings decide types, so `1e-3` is a number and `007` a name."""

import itertools
import re
from pathlib import Path
from typing import Any

import yaml

from cl_core.data.text import decode_text
from cl_core.errors import InputError

MOST_BYTES = 256 * 1024
MOST_LEVELS = 12
MOST_VALUES = 30_000
_SPACING = re.compile("(?:^|(?<=[:,-]))[ \u00a0]+", re.MULTILINE)
"""Where text that was copied from a web page has no-break spaces for YAML's own."""


def _plain_values(root: yaml.Node, origin: str) -> Any:
    """Expand YAML's nodes. It stops at the limits, so that aliases cannot make much of a little text."""
    counter = itertools.count(1)

    def expand(node: yaml.Node, *parents: yaml.Node) -> Any:
        if node in parents:
            raise InputError(f"{origin} has a value on line {_line(node)} that refers to itself.")
        if len(parents) == MOST_LEVELS:
            raise InputError(f"{origin} is nested more than {MOST_LEVELS} levels deep, on line {_line(node)}.")
        if next(counter) > MOST_VALUES:
            raise InputError(f"{origin} holds more than {MOST_VALUES:,} values, counting those of its aliases.")
        if isinstance(node, yaml.ScalarNode):
            return node.value
        if isinstance(node, yaml.SequenceNode):
            return [expand(item, node, *parents) for item in node.value]
        mapping, lines = {}, dict[str, int]()
        for key, value in node.value:
            if not isinstance(name := expand(key, node, *parents), str):
                raise InputError(f"{origin} has a key on line {_line(key)} that is not a name.")
            if name in lines:
                raise InputError(f"{origin} has {name} twice, on lines {lines[name]} and {_line(key)}. Keep one.")
            mapping[name], lines[name] = expand(value, node, *parents), _line(key)
        merged = mapping.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise InputError(f"{origin} has a << on line {lines['<<']} that names no group of settings.")
            mapping = base | mapping
        return mapping

    return expand(root)


def _line(node: yaml.Node) -> int:
    return node.start_mark.line + 1


def parse_yaml(text: str | bytes, origin: str) -> Any:
    if len(text) > MOST_BYTES:
        raise InputError(f"{origin} is larger than {MOST_BYTES // 1024} KiB, the limit for settings.")
    text = decode_text(text)[0] if isinstance(text, bytes) else text
    text = _SPACING.sub(lambda spaces: " " * len(spaces[0]), text)
    try:
        root = yaml.compose(text.rstrip("\x1a"), yaml.BaseLoader)
    except RecursionError:
        raise InputError(f"{origin} is nested more than {MOST_LEVELS} levels deep.") from None
    except yaml.MarkedYAMLError as error:
        problem = " ".join(part for part in (error.context, error.problem) if part)
        problem = "it has a tab, where YAML needs spaces" if "'\\t'" in problem else problem
        where = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin} is not valid YAML{where}: {problem}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {str(error).splitlines()[0]}.") from None
    return root and _plain_values(root, origin)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            document = parse_yaml(file.read(MOST_BYTES + 1), str(path))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold `key: value` lines.")
    return document


def to_yaml(document: dict[str, Any]) -> bytes:
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True).encode()
