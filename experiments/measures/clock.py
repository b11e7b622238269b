"""The clock that suits a device."""

import time
from collections.abc import Callable

import torch


def clock_for(device: torch.device) -> Callable[[], float]:
    """On a CPU it counts processor time, so that other work on the machine does not count."""

    def after_queued_work() -> float:
        torch.accelerator.synchronize()
        return time.perf_counter()

    return time.process_time if device.type == "cpu" else after_queued_work
