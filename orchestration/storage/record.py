"""The files of a run's folder, and what they say about its state."""

from dataclasses import dataclass
from typing import Any

from cl_core.errors import InputError
from orchestration.storage.folder import Folder

FORMAT = 1
RECORD = "record.json"
"""What the run or sweep is. Written before training."""
CONFIG = "config.yaml"
PROGRESS = "progress.json"
"""The position, losses and counts of the newest checkpoint, for readers that do not want its tensors."""
LIVE = "live.json"
"""The position now, and lines for the terminal."""
FAILURE = "failure.json"
STOPPED = "stopped.json"
"""A sweep stopped this trial between tasks, as one of its weaker ones."""
MODEL = "model.safetensors"
EXPORTED_MODEL = "model"
"""A folder: the final model, with all that is needed to predict and to learn further tasks."""
RESULTS = "results.json"
"""Written last: a run with this file is finished."""
STOP = "stop"
"""While it exists, workers checkpoint and stop at their next step."""
TASK_METRICS = "metrics.json"
"""Written last in a task's folder."""


def require_known_format(found: Any, what: str) -> None:
    if found != FORMAT:
        raise InputError(f"{what} has format {found}, and this release reads format {FORMAT}. Upgrade Perennial.")


def damaged_record(folder: Folder) -> InputError:
    return InputError(f"{folder / RECORD} is damaged. Restore it, or start anew from {folder / CONFIG}.")


def read_record(folder: Folder) -> dict[str, Any] | None:
    """Read the record as plain JSON. `orchestration.runs.records` has its types."""
    try:
        record = folder.read_json(RECORD)
    except ValueError:
        raise damaged_record(folder) from None
    if record is not None:
        require_known_format(record.get("format"), str(folder))
    return record


def task_folder(run: Folder, number: int) -> Folder:
    return run / "tasks" / f"{number:03d}"


def trial_folder(sweep: Folder, trial: str) -> Folder:
    return sweep / "trials" / trial


@dataclass(frozen=True)
class RunState:
    results: dict[str, Any] | None
    failure: str | None
    task: int
    step: int
    stopped: bool

    @classmethod
    def of(cls, run: Folder) -> "RunState":
        progress = run.read_json(PROGRESS) or {"task": 0, "step": 0}
        failure = run.read_json(FAILURE)
        return cls(
            run.read_json(RESULTS), failure and failure["reason"], progress["task"], progress["step"], run.has(STOPPED)
        )

    @property
    def name(self) -> str:
        return "finished" if self.results else "stopped" if self.stopped else "failed" if self.failure else "unfinished"


def record_failure(run: Folder, reason: str) -> None:
    """Record only the first failure, since later ones usually follow from it."""
    if not run.has(FAILURE):
        run.write_json(FAILURE, {"reason": reason})
