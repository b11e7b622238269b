"""Counts the time that a loop waits for its images."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from torch import Tensor

from cl_core.data.loader import Loader, Request


@dataclass
class Waiting:
    seconds: float = 0.0


@contextmanager
def waiting_for_images() -> Iterator[Waiting]:
    waiting, load = Waiting(), Loader.load

    def timed(loader: Loader, requests: Iterable[Request]) -> Iterator[tuple[Request, list[Tensor]]]:
        asked = time.perf_counter()
        for loaded in load(loader, requests):
            waiting.seconds += time.perf_counter() - asked
            yield loaded
            asked = time.perf_counter()

    with patch.object(Loader, "load", timed):
        yield waiting
