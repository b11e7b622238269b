"""What workers are asked to train, and how they are asked to stop."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from orchestration.config.schema import Config
from orchestration.storage.folder import Folder
from orchestration.storage.record import FAILURE, RESULTS, STOP, TASK_METRICS, RunState, task_folder


@dataclass(frozen=True)
class TrainingJob:
    """Some tasks of one run. It holds plain values, so that Ray's helper processes need no PyTorch."""

    label: str
    """Precedes its lines on the terminal. Empty for a lone run."""
    config: dict[str, Any]
    folder: Folder
    root: Folder
    """The folder of the run or sweep, where a request to stop appears."""
    after_task: int = 0
    through_task: int | None = None
    """The job trains the tasks between these two, counted from 1. None is the last."""
    shared: bool = False
    """Whether this job trains a first task that several trials share."""
    first_task: "TrainingJob | None" = None
    """The shared job that this one continues from."""
    times_prediction: bool = False
    lease: str | None = None
    """The file in `root` that gives it to the job's command. Once that is gone, another command has taken over."""
    import_paths: list[str] = field(default_factory=lambda: list(sys.path))
    """So that workers find a user's own method."""
    validated: Config | None = field(default=None, compare=False, repr=False)
    """`config`, in the process that checked it."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"validated": None}  # a user's method can be imported only once `import_paths` are set

    @property
    def tasks(self) -> range:
        """The tasks that this job trains, counted from 0."""
        return range(self.after_task, self.through_task or self.config["data"]["tasks"])

    def is_done(self) -> bool:
        if self.through_task is None:
            return self.folder.has(RESULTS)
        if self.shared:
            return RunState.of(self.folder).task >= self.through_task
        return task_folder(self.folder, self.through_task).has(TASK_METRICS)

    def should_stop(self) -> bool:
        try:
            return self.root.has(STOP) or (self.lease is not None and not self.root.has(self.lease))
        except OSError:  # it is asked again soon, and storage that stays away fails the next checkpoint
            return False

    def should_start(self) -> bool:
        return not (self.should_stop() or self.folder.has(FAILURE) or self.is_done())


@dataclass(frozen=True)
class JobGroup:
    """Jobs that may run side by side."""

    title: str
    jobs: list[TrainingJob]
    config: Config
    started_among: int
    """How many jobs first shared the devices. Laying out for as many keeps a resumed job's rounding the same."""


class StopRequest:
    """Turns Ctrl-C and SIGTERM into a file that workers look for at their next step.

    It stays until the next command trains, so that a worker that outlives this one still stops.
    """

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
