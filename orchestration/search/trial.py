"""A trial: one point of a search with one seed. Its values are its name."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

from orchestration.config.layers import Layer, override_layer
from orchestration.config.resolve import resolve
from orchestration.console.formats import show_value
from orchestration.runs.run import Run
from orchestration.storage.folder import Folder
from orchestration.storage.record import trial_folder

Point = dict[str, Any]
"""The searched values by key. The seed is not among them."""


@dataclass(frozen=True)
class Trial(Run):
    values: Point


def trial_at(point: Point, seed: int, layers: list[Layer], sweep: Folder) -> Trial:
    values = point | {"seed": seed}
    name = folder_name(label(values))
    return Trial(name, trial_folder(sweep, name), resolve([*layers, Layer(override_layer(values).values)]), point)


def folder_name(text: str) -> str:
    """The text itself where any file system takes it, also one that ignores case."""
    name = re.sub(r"[^a-z0-9_.,=+-]", "_", text.lower())[:100]
    return name if name == text else f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def label(values: Point) -> str:
    endings = [key.rpartition(".")[2] for key in values]
    keys = endings if len(set(endings)) == len(endings) else list(values)
    return ",".join(f"{key}={show_value(value)}" for key, value in zip(keys, values.values(), strict=True))


def by_point(trials: list[Trial]) -> dict[str, list[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(label(trial.values), []).append(trial)
    return groups
