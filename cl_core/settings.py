"""The base of every group of settings, and how a setting says when it starts to matter."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict
from pydantic.fields import FieldInfo


@dataclass(frozen=True)
class MattersFrom:
    """Annotates a setting with the first task (counted from 1) whose result it can change. The default is 1."""

    task: float


FROM_SECOND_TASK = MattersFrom(2)
NEVER = MattersFrom(math.inf)
LOCAL_PATH = "local path"
"""Annotates a setting that may name a file or folder, which is then recorded as an absolute path."""


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, validate_default=True
    )

    def ignored(self) -> dict[str, str]:
        """Keys that have no effect given the other values, each with the reason."""
        return {}

    def all_ignored(self) -> dict[str, str]:
        """`ignored` for this group and those within it, by dotted key."""
        reasons = dict(self.ignored())
        for name, value in self:
            if isinstance(value, Settings):
                reasons = {f"{name}.{key}": reason for key, reason in value.all_ignored().items()} | reasons
        return reasons

    def leaves(self) -> Iterator[tuple[str, Any, FieldInfo]]:
        """Every setting as (dotted key, plain value, field)."""
        plain = self.model_dump(mode="json")
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if isinstance(value, Settings):
                yield from ((f"{name}.{key}", leaf, info) for key, leaf, info in value.leaves())
            else:
                yield name, plain[name], field

    def in_effect(self) -> dict[str, Any]:
        """The values that are not ignored, by dotted key."""
        ignored = self.all_ignored()
        return {key: value for key, value, _ in self.leaves() if key not in ignored}

    def identity(self, through_task: int | None = None) -> dict[str, Any]:
        """The values that decide the results, of all tasks or of the first `through_task` only."""
        ignored = self.all_ignored()
        return {
            key: value
            for key, value, field in self.leaves()
            if key not in ignored
            and first_task_affected(field) < math.inf
            and (through_task is None or first_task_affected(field) <= through_task)
        }


def first_task_affected(field: FieldInfo) -> float:
    return next((mark.task for mark in field.metadata if isinstance(mark, MattersFrom)), 1)
