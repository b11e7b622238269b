"""The base of every group of settings, their numeric types with limits, and when a setting starts to matter."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator
from pydantic.fields import FieldInfo


@dataclass(frozen=True)
class MattersFrom:
    """Annotates a setting with the first task (counted from 1) whose result it can change. The default is 1."""

    task: float


FROM_SECOND_TASK = MattersFrom(2)
NEVER = MattersFrom(math.inf)
LOCAL_PATH = "local path"
"""Annotates a setting that may name a file or folder, which is then recorded as an absolute path."""

# Each limit is far above real use. It is there to refuse a slip of the finger at once, and by name.
Blocks = Annotated[int, Field(gt=0, le=1000)]
Tokens = Annotated[int, Field(gt=0, le=4096)]
Units = Annotated[int, Field(gt=0, le=10_000)]
"""The size of a pool or a layer: experts, prompts, hidden units, a rank."""
Epochs = Annotated[int, Field(gt=0, le=10**6)]
Count = Annotated[int, Field(gt=0, le=10**9)]
"""Images or steps."""
Seconds = Annotated[float, Field(ge=0, le=1e18)]
LearningRate = Annotated[float, Field(gt=0, le=1e6)]
RateScale = Annotated[float, Field(gt=0, le=1e6)]
"""What the learning rate is multiplied by for some of the parameters."""
Temperature = Annotated[float, Field(ge=1e-6, le=1e6)]
Weight = Annotated[float, Field(ge=0, le=1e12)]
"""The weight of a loss, or another strength that 0 turns off."""
Penalty = Annotated[float, Field(ge=1e-12, le=1e12)]
"""What a solver adds to a diagonal, relative to the values there."""

GENERAL_LIMITS = {int: 10**10, float: 1e18}
"""The largest magnitude of a number whose type states no limit on that side."""


def at_most(count: int) -> AfterValidator:
    """Limits the length of a list, in words that follow "it should be"."""

    def check(items: list[Any]) -> list[Any]:
        if len(items) > count:
            raise ValueError(f"a list of at most {count:,}")
        return items

    return AfterValidator(check)


class Bounds(NamedTuple):
    """The bounds that a setting's type states for its numbers, under pydantic's names."""

    gt: float | None = None
    ge: float | None = None
    lt: float | None = None
    le: float | None = None

    @classmethod
    def of(cls, field: FieldInfo) -> "Bounds":
        stated = [(name, getattr(mark, name, None)) for mark in _marks(field) for name in cls._fields]
        return cls(**{name: bound for name, bound in stated if bound is not None})


def _marks(kind: Any) -> Iterator[Any]:
    """Everything that annotates a type, also within its unions and lists."""
    yield kind
    for inner in [kind.annotation, *kind.metadata] if isinstance(kind, FieldInfo) else get_args(kind):
        yield from _marks(inner)


def _numbers(value: Any) -> Iterator[float]:
    if type(value) in GENERAL_LIMITS:
        yield value
    elif isinstance(value, list | tuple | set | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _numbers(item)


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, validate_default=True
    )

    @field_validator("*")
    @classmethod
    def _within_the_general_limit(cls, value: Any, info: ValidationInfo) -> Any:
        field = cls.model_fields[str(info.field_name)]
        for number in _numbers(value):
            if abs(number) > (limit := GENERAL_LIMITS[type(number)]) and value != field.default:
                bounds = Bounds.of(field)
                if number > 0 and bounds.le is None and bounds.lt is None:
                    raise ValueError(f"less than or equal to {limit:.0f}")
                if number < 0 and bounds.ge is None and bounds.gt is None:
                    raise ValueError(f"greater than or equal to {-limit:.0f}")
        return value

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
