"""Resolves `train.precision=auto`, and keeps what it gave when a run or a model moves to another device."""

import torch

from cl_core.precision import uses_bf16
from cl_core.training.experiment import Experiment
from orchestration.config.schema import Config


def resolved_precision(experiment: Experiment, device: torch.device) -> str:
    setting = experiment.train.precision
    return setting if setting != "auto" else "bf16" if uses_bf16(setting, device) else "float32"


def keep_precision(config: Config, earlier: str | None, device: torch.device) -> Config:
    """Stay in float32 on a device where `auto` would now give bf16. A device without bf16 cannot do the reverse."""
    if config.train.precision == "auto" and earlier == "float32" != resolved_precision(config, device):
        return config.model_copy(update={"train": config.train.model_copy(update={"precision": earlier})})
    return config


def precision_change(config: Config, earlier: str | None, device: torch.device) -> str | None:
    """A warning, if `auto` gives another precision than it did."""
    now = resolved_precision(config, device)
    if config.train.precision != "auto" or earlier in (None, now):
        return None
    return f"it was trained in {earlier}, but train.precision=auto gives {now} on this {device.type}. Rounding differs."
