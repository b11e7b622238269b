"""An experiment, plus the settings about where it runs and what is stored."""

from typing import Any, Self

from pydantic import model_validator

from cl_core.training.experiment import Experiment
from orchestration.config.execution import Execution


class Config(Execution, Experiment):
    @model_validator(mode="after")
    def _device_has_the_precision(self) -> Self:
        if self.device == "mps" and self.train.precision == "float64":
            raise ValueError("train.precision is float64, which device=mps lacks. Use float32, or device=cpu")
        return self

    def nested(self) -> dict[str, Any]:
        """The values in effect, as a recipe file holds them."""
        return nest(self.in_effect())


def nest(values: dict[str, Any]) -> dict[str, Any]:
    """Dotted keys as nested groups, after the keys that are in no group."""
    nested: dict[str, Any] = {}
    for key, value in sorted(values.items(), key=lambda item: "." in item[0]):
        *groups, name = key.split(".")
        group = nested
        for part in groups:
            group = group.setdefault(part, {})
        group[name] = value
    return nested
