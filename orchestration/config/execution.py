"""The settings about where an experiment runs and what is stored. None changes a result."""

from typing import Annotated, Literal

from pydantic import Field

from cl_core.settings import NEVER, Seconds, Settings


class Execution(Settings):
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
    """After a run, also test the recipe `frozen` on its data and backbone. Sweeps leave it out."""
    keep_covariances: Annotated[Annotated[int, Field(ge=0, le=10**9)] | Literal["all"], NEVER] = "all"
    """How many of the last tasks have their covariances stored. ViT-B's take 57 MB a task."""
    track_statistics: Annotated[bool, NEVER] = False
    """Also send covariances and `learning.safetensors` to MLflow. They can tell which images were trained on."""
    accept_changed_code: Annotated[bool, NEVER] = False
    """Continue although your own method's code has changed, and reuse what it trained. It holds for one command."""
