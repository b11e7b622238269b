"""Holds steps' losses on the device, since reading one makes the host wait for all queued work."""

import math

import torch
from torch import Tensor

from cl_core.errors import Diverged
from cl_core.training.state import Progress


class LossLog:
    def __init__(self) -> None:
        self._unread: list[dict[str, Tensor]] = []

    def add(self, losses: dict[str, Tensor], progress: Progress) -> None:
        """Count a step as taken."""
        self._unread.append(losses)
        progress.step += 1

    def read(self, progress: Progress) -> None:
        """Bring `progress.losses` up to date. If a loss is not finite, `progress` ends before that step."""
        unread, self._unread = self._unread, []
        values = iter(torch.stack([part for losses in unread for part in losses.values()]).tolist() if unread else ())
        progress.step -= len(unread)
        for losses in unread:
            parts = {name: next(values) for name in losses}
            if not math.isfinite(total := sum(parts.values())):
                raise Diverged(f"the loss is {total}")
            progress.record_step(parts)
