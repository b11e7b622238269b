"""Turns Ctrl-C and SIGTERM into a request that workers honour at their next step."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from orchestration.storage.folder import Folder
from orchestration.storage.record import STOP


class StopRequest:
    """Its file stays until the next command trains, so that a worker that outlives this one still stops."""

    def __init__(self, root: Folder) -> None:
        self.root = root
        self.made_at: float | None = None

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        except BaseException:
            if self.made_at is None:  # else it is a second Ctrl-C, or Ray going down with the same signal
                raise
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.made_at is None:
            self.made_at = time.monotonic()
            self.root.write(STOP, b"", durable=False)
        elif time.monotonic() - self.made_at > 1:  # wrappers such as `timeout` deliver one signal twice
            raise KeyboardInterrupt
