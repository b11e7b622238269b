"""A piece of training as it is handed to workers. It holds plain values, so that Ray's helpers need no PyTorch."""

import sys
from dataclasses import dataclass, field
from typing import Any

from orchestration.storage.folder import Folder
from orchestration.storage.record import FAILURE, RESULTS, STOP, TASK_METRICS, RunState, task_folder


@dataclass(frozen=True)
class Job:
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
    """It trains the opening that several trials go on from, and is no trial itself."""
    opening: "Job | None" = None
    """The shared job that this one goes on from."""
    import_paths: list[str] = field(default_factory=lambda: list(sys.path))
    """So that workers find a user's own method."""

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
        return self.root.has(STOP)

    def should_start(self) -> bool:
        return not (self.should_stop() or self.folder.has(FAILURE) or self.is_done())
