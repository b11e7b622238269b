"""Shows an update's progress, and keeps its checkpoints so that the same command continues it."""

import hashlib
import json
import signal
import threading
import time
from typing import Any, Self

from cl_core.training.sequence import Listener, Next
from cl_core.training.state import Progress, Snapshot
from orchestration.config.schema import Config
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.model.exported import ExportedModel
from orchestration.model.updates import Update
from orchestration.storage.checkpoints import Checkpoints
from orchestration.storage.folder import Folder


def update_key(exported: ExportedModel, update: Update, config: Config) -> str:
    """Identifies the model, the data and the settings."""
    model = exported.checksums
    images = [update.scenario.table.fingerprint, update.images["train"].tolist()]
    return hashlib.sha256(json.dumps([model, images, config.identity()], sort_keys=True).encode()).hexdigest()[:16]


class UpdateListener(Listener):
    """Within its `with` block, Ctrl-C during the steps asks for a checkpoint first. A second one stops at once."""

    def __init__(self, unfinished: Folder, key: str, checkpoint_seconds: float, bar: ProgressBar) -> None:
        self._unfinished, self._key, self._checkpoints = unfinished, key, Checkpoints(unfinished / key)
        self._interval, self._last_checkpoint, self._bar = checkpoint_seconds, time.monotonic(), bar
        self._is_stepping = self._stop_requested = False
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {kind: signal.signal(kind, self._stop) for kind in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for kind, handler in self._handlers.items():
            signal.signal(kind, handler)

    def starting_point(self) -> Snapshot | None:
        if set(self._unfinished.names()) - {self._key}:
            self.warn("an unfinished update with another model, data or settings is discarded.")
            self.discard()
        if snapshot := self._checkpoints.load(self.warn, delete_damaged=True):
            with Terminal() as terminal:
                terminal.say(f"Resuming at step {snapshot.progress.step} of {snapshot.progress.steps[-1]}.")
        return snapshot

    def discard(self) -> None:
        self._unfinished.delete_tree()

    def advanced(self, progress: Progress) -> Next:
        self._bar("Training", progress.step, progress.steps[-1])
        self._is_stepping = progress.step < progress.steps[-1]
        if self._stop_requested:
            return Next.STOP
        return Next.CHECKPOINT if time.monotonic() - self._last_checkpoint >= self._interval else Next.CONTINUE

    def checkpoint(self, snapshot: Snapshot) -> None:
        if snapshot.progress.step:  # after the task, the model itself is written
            self._checkpoints.save(snapshot)
            self._last_checkpoint = time.monotonic()

    def warn(self, problem: str) -> None:
        with Terminal() as terminal:
            terminal.warn(problem)

    def _stop(self, *_: object) -> None:
        if self._stop_requested or not self._is_stepping:
            raise KeyboardInterrupt
        self._stop_requested = True
