"""The settings with which a command reads images for a model that exists."""

import os
from typing import Any

from cl_core.data.settings import DataSettings
from cl_core.data.sources import READING
from cl_core.errors import InputError
from orchestration.config.layers import Overrides, override_layer
from orchestration.config.resolve import overridden

_KEYS = {
    f"data.{key}"
    for key in {*READING, "unreadable", "domains", "test_domains"} - {"source", "merge_classes", "white_level"}
}


def reading_settings(
    data: str | os.PathLike[str], overrides: Overrides, purpose: str
) -> tuple[DataSettings, dict[str, Any]]:
    """How to read the data, and the overrides that are about something else."""
    values = override_layer(overrides).values
    own = {key: value for key, value in values.items() if key.startswith("data.")}
    if unused := own.keys() - _KEYS:
        raise InputError(f"{min(unused)} has no effect on {purpose}. It takes {', '.join(sorted(_KEYS))}.")
    return overridden({}, {"data.source": data} | own).data, {key: values[key] for key in values.keys() - own.keys()}
