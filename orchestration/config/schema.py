"""An experiment, plus the settings about where it runs and what is stored."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cl_core.settings import NEVER, Seconds
from cl_core.training.experiment import Experiment


class Config(Experiment):
    workers: Annotated[Annotated[int, Field(gt=0, le=4096)] | Literal["auto"], NEVER] = "auto"
    """Processes that share each batch of a run or trial. `auto` divides the devices among the trials."""
    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], NEVER] = "auto"
    """`auto` is `cuda` where there is a GPU, else `cpu`."""
    trials_per_gpu: Annotated[Annotated[int, Field(ge=1, le=16)], NEVER] = 1
    """The most single-worker trials on one GPU, where trials outnumber the GPUs."""
    retries: Annotated[Annotated[int, Field(ge=0, le=10**9)], NEVER] = 2
    """How often Ray restarts a crashed run or trial from its checkpoint. Bad input and NaN are never retried."""
    node_wait_seconds: Annotated[Seconds, NEVER] = 600.0
    """On a cluster, how long to wait for hosts to join, and for a lost node to be replaced."""
    frozen_baseline: Annotated[bool, NEVER] = False
    """After a run, also test the frozen backbone with the same classifier. Sweeps leave it out."""
    keep_covariances: Annotated[Annotated[int, Field(ge=0, le=10**9)] | Literal["all"], NEVER] = "all"
    """How many of the last tasks have their covariances stored. ViT-B's take 57 MB a task."""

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
