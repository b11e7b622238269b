"""Reads YAML with every value left as text. The settings decide types, so `1e-3` is a number and `007` a name."""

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


class _BoundedLoader(yaml.BaseLoader):
    """Stops at the limits while reading, so that neither nesting nor aliases can make much of a little text."""

    def __init__(self, text: str, origin: str) -> None:
        super().__init__(text)
        self._origin = origin
        self._level = self._values = 0
        self._extent: dict[yaml.Node, tuple[int, int]] = {}
        """The values and the levels within each node that is complete."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, before = self.peek_event(), self._values
        line = event.start_mark.line + 1
        self._level += 1
        self._require_limits(line, self._level)
        node: Any = super().compose_node(parent, index)
        self._level -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._values += 1
            levels = max((self._extent[child][1] for child in _children(node)), default=0)
            self._extent[node] = self._values - before, levels + 1
        elif node in self._extent:
            self._values += self._extent[node][0]
        else:
            raise InputError(f"{self._origin} has an alias on line {line} that refers to itself.")
        self._require_limits(line, self._level + self._extent[node][1])
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        lines: dict[str, int] = {}
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            line = key.start_mark.line + 1
            if key.value in lines:
                raise InputError(
                    f"{self._origin} has {key.value} twice, on lines {lines[key.value]} and {line}. Keep one."
                )
            lines[key.value] = line
        mapping = super().construct_mapping(node, deep)
        merged = mapping.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise InputError(f"{self._origin} has a << on line {lines['<<']} that names no group of settings.")
            mapping = base | mapping
        return mapping

    def _require_limits(self, line: int, levels: int) -> None:
        if levels > MOST_LEVELS:
            raise InputError(f"{self._origin} is nested more than {MOST_LEVELS} levels deep, on line {line}.")
        if self._values > MOST_VALUES:
            raise InputError(f"{self._origin} holds more than {MOST_VALUES:,} values, counting those of its aliases.")


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def parse_yaml(text: str | bytes, origin: str) -> Any:
    if len(text) > MOST_BYTES:
        raise InputError(f"{origin} is larger than {MOST_BYTES // 1024} KiB, the limit for settings.")
    text = decode_text(text)[0] if isinstance(text, bytes) else text
    text = _SPACING.sub(lambda spaces: " " * len(spaces[0]), text)
    try:
        return _BoundedLoader(text.rstrip("\x1a"), origin).get_single_data()
    except yaml.MarkedYAMLError as error:
        problem = " ".join(part for part in (error.context, error.problem) if part)
        problem = "it has a tab, where YAML needs spaces" if "'\\t'" in problem else problem
        where = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin} is not valid YAML{where}: {problem}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not valid YAML: {str(error).splitlines()[0]}.") from None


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
