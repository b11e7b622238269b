"""How each task is trained."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from cl_core.settings import NEVER, Count, Epochs, LearningRate, Seconds, Settings, Weight, at_most


class TrainSettings(Settings):
    epochs: Epochs = 4
    """Epochs for each task, or for each stage of a task."""
    first_epochs: Epochs | None = None
    """Those of the first task, such as the base task of few-shot sessions. None is `epochs`."""
    batch_size: Count = 32
    """Images per step, over all workers together."""
    drop_last: bool = False
    """Leave out each epoch's last batch if it is short, unless it is the only one."""
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    """Each task, and each stage of a task, gets a new one."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """SGD's momentum."""
    lr: LearningRate = 0.01
    """The learning rate."""
    lr_schedule: Literal["constant", "cosine", "cosine-lagged", "cosine-annealing"] = "constant"
    """In epoch e of E, from 0, `cosine-annealing` multiplies the learning rate by (1 + cos(π·e / E)) / 2, counting
    from the end of the warm-up. `cosine` is a quarter wave, cos(0.495·π·e / (E − 1)). `cosine-lagged` has
    max(e − 1, 0) for e, as in CODA-Prompt's official code."""
    lr_interval: Literal["epoch", "step"] = "epoch"
    """Whether `cosine-annealing` advances after each `epoch` or each `step`."""
    lr_drops: Annotated[list[Annotated[float, Field(gt=0, lt=1)]], at_most(100)] = Field(default=[])
    """The learning rate falls to a tenth after each of these shares of the epochs."""
    warmup_epochs: Annotated[float, Field(ge=0, le=1e6)] = 0.0
    """The learning rate rises linearly, step by step, over so many epochs. It may be a fraction."""
    weight_decay: Weight = 0.0
    """It is added to the gradient, except that `adamw` decouples it."""
    clip_norm: Annotated[float, Field(gt=0, le=1e18)] | None = None
    """Clip the norm of the whole gradient to this."""
    drop_patches: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """In training, each image loses this share of its patch tokens, at random. A step gets cheaper by about as much."""
    precision: Literal["auto", "bf16", "float32", "float64"] = "auto"
    """`auto` is bf16 on a GPU that has it. On such a processor it is bf16 for graft and the frozen classifiers, from a
    width of 192. Elsewhere it is float32. bf16 applies within the backbone only."""
    tf32: Annotated[bool, NEVER] = False
    """On CUDA, a float32 backbone uses TF32 matrix products. Projections and statistics never do. It changes the
    rounding."""
    compile: Annotated[bool, NEVER] = False
    """Run the backbone's blocks through `torch.compile`. It takes minutes to start, and changes the rounding."""
    micro_batch_size: Annotated[Count | Literal["auto"], NEVER] = "auto"
    """The most images whose activations a worker holds at once. `auto` fits the device's memory."""
    loader_processes: Annotated[Annotated[int, Field(ge=0, le=1024)] | Literal["auto"], NEVER] = "auto"
    """Processes that decode images for each worker. `auto` is none on a CPU, and the spare cores beside a GPU."""
    checkpoint_seconds: Annotated[Seconds, NEVER] = 60.0
    """The time between checkpoints within a task. Every task also ends with one."""
    evaluate_steps: Annotated[Count | None, NEVER] = None
    """Also test within tasks, every so many steps, with the method's own classifier. It shows the stability gap."""

    @model_validator(mode="after")
    def _warmup_fits(self) -> Self:
        for key, epochs in (("epochs", self.epochs), ("first_epochs", self.first_epochs)):
            if epochs and self.warmup_epochs > epochs:
                raise ValueError(f"train.warmup_epochs is {self.warmup_epochs:g}, but train.{key} is only {epochs}")
        return self

    def ignored(self) -> dict[str, str]:
        cases = [
            (self.optimizer != "sgd", "momentum", "train.optimizer is not sgd"),
            (self.lr_schedule != "cosine-annealing", "lr_interval", "train.lr_schedule is not cosine-annealing"),
        ]
        return {key: reason for applies, key, reason in cases if applies}

    def steps_per_epoch(self, images: int) -> int:
        if self.drop_last and images >= self.batch_size:
            return images // self.batch_size
        return math.ceil(images / self.batch_size)

    def rate(self, epoch: float, epochs: int | None = None) -> float:
        """The learning rate after warm-up, in that epoch of a stage of so many `epochs`."""
        epochs, wave = epochs or self.epochs, 1.0
        if self.lr_schedule in ("cosine", "cosine-lagged"):
            lag = self.lr_schedule == "cosine-lagged"
            wave = math.cos(0.495 * math.pi * max(math.floor(epoch) - lag, 0) / max(1, epochs - 1))
        if self.lr_schedule == "cosine-annealing" and epoch > self.warmup_epochs:
            wave = (1 + math.cos(math.pi * (epoch - self.warmup_epochs) / (epochs - self.warmup_epochs))) / 2
        return self.lr * wave * 0.1 ** sum(math.floor(epoch) / epochs >= share for share in self.lr_drops)
