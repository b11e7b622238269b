"""A trial: one set of settings with one seed, and its folder. A lone run is a study's only trial."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any

from orchestration.config.layers import Layer, override_layer
from orchestration.config.resolve import resolve
from orchestration.config.schema import Config
from orchestration.config.yaml_text import to_yaml
from orchestration.console.formats import show_value
from orchestration.storage.folder import Folder
from orchestration.storage.record import CONFIG, read_record, trial_folder
from orchestration.storage.record_types import RunRecord

Point = dict[str, Any]
"""The searched values by key. The seed is not among them."""


@dataclass(frozen=True)
class Trial:
    name: str
    """Its values, as a folder's name. A lone run's is empty."""
    folder: Folder
    config: Config
    values: Point


@dataclass(frozen=True)
class CheckedTrial(Trial):
    record: RunRecord

    def write_record(self) -> None:
        if precision := (read_record(self.folder) or {}).get("precision"):  # a worker may have added it meanwhile
            self.record.precision = precision
        self.record.write(self.folder)
        self.folder.write(CONFIG, to_yaml(self.record.config))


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


def by_point(trials: list[CheckedTrial]) -> dict[str, list[CheckedTrial]]:
    groups: dict[str, list[CheckedTrial]] = {}
    for trial in trials:
        groups.setdefault(label(trial.values), []).append(trial)
    return groups
