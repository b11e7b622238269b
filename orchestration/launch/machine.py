"""The devices of this machine."""

import joblib
import psutil
import torch

from cl_core.errors import InputError
from orchestration.launch.layout import Node, plan_layout


def this_machine(device: str) -> Node:
    if device == "mps" and not torch.backends.mps.is_available():
        raise InputError("device is mps, but PyTorch finds no Apple GPU here. Use device=cpu or device=auto.")
    # joblib counts the cores that this process may really use: affinity and container limits included.
    return Node(joblib.cpu_count(), torch.cuda.device_count(), psutil.virtual_memory().total)


def device_here(device: str) -> torch.device:
    """For work in this process."""
    return torch.device(plan_layout([this_machine(device)], device, workers=1, trials=1, batch_size=1).device)
