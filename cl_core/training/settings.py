"""How each task is trained."""

import math
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from cl_core.settings import NEVER, Settings


class TrainSettings(Settings):
    epochs: PositiveInt = 4
    """Passes over each task."""
    batch_size: PositiveInt = 32
    """Images per step, over all workers together."""
    lr: PositiveFloat = 0.01
    """Adam's learning rate. Each task gets a new Adam."""
    lr_schedule: Literal["constant", "cosine"] = "constant"
    """`cosine` is CODA-Prompt's quarter wave: the rate in epoch e of E, from 0, is times cos(0.495·π·e / (E − 1))."""
    lr_drops: list[Annotated[float, Field(gt=0, lt=1)]] = Field(default=[])
    """The rate falls to a tenth after each of these shares of the epochs."""
    weight_decay: NonNegativeFloat = 0.0
    """Coupled: it is added to the gradient."""
    clip_norm: PositiveFloat | None = None
    """Clip the norm of the whole gradient to this."""
    drop_patches: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """In training, each image loses this share of its patch tokens, at random. A step gets cheaper by about as much."""
    precision: Literal["auto", "bf16", "float32", "float64"] = "auto"
    """`auto` is bf16 on GPUs that have it, and float32 elsewhere. bf16 applies within the backbone only."""
    compile: Annotated[bool, NEVER] = False
    """Run the backbone's blocks through `torch.compile`. It takes minutes to start, and changes the rounding."""
    micro_batch_size: Annotated[PositiveInt | Literal["auto"], NEVER] = "auto"
    """The most images whose activations a worker holds at once. `auto` fits the device's memory."""
    loader_processes: Annotated[NonNegativeInt | Literal["auto"], NEVER] = "auto"
    """Processes that decode images for each worker. `auto` is none on a CPU, and the spare cores beside a GPU."""
    checkpoint_seconds: Annotated[NonNegativeFloat, NEVER] = 60.0
    """The time between checkpoints within a task. Every task also ends with one."""
    evaluate_steps: Annotated[PositiveInt | None, NEVER] = None
    """Also test within tasks, every so many steps, with the method's own classifier. It shows the stability gap."""

    def steps_per_epoch(self, images: int) -> int:
        return math.ceil(images / self.batch_size)

    def rate(self, epoch: int) -> float:
        wave = math.cos(0.495 * math.pi * epoch / max(1, self.epochs - 1)) if self.lr_schedule == "cosine" else 1
        return self.lr * wave * 0.1 ** sum(epoch / self.epochs >= share for share in self.lr_drops)
