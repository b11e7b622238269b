"""The files of a run's folder, and what they say about its state."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from cl_core.errors import InputError
from orchestration.storage import upgrade
from orchestration.storage.documents import Damaged, Shape, read_document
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
LEARNING_STATE = "learning.safetensors"
"""In a model's folder: statistics of the training images, which only `learn` needs."""
RESULTS = "results.json"
"""Written last: a run with this file is finished."""
STOP = "stop"
"""While it exists, workers checkpoint and stop at their next step."""
PREDICTION_TIME = "prediction_time.json"
"""Only the runs of a comparison have it."""
BEST, TRIALS_TABLE = "best.yaml", "trials.parquet"
"""In a sweep's folder."""
CHECKPOINT = re.compile(r"task-(\d+)-step-(\d+)-([0-9a-f]{16})\.safetensors")
COMPARISON_REPORT = "report"
"""A folder in a comparison's."""
REPORT_PAGE = "report.html"
TASK_WEIGHTS = "weights.safetensors"
TASK_METRICS = "metrics.json"
"""Written last in a task's folder."""


class Versioned(Shape):
    format: int


class _Progress(Shape):
    task: int
    step: int
    losses: dict[str, list[float | None]]
    correct: dict[str, list[list[int]]]
    sizes: dict[str, list[int]]
    in_own_task: list[list[int]]
    task_probabilities: list[float]
    within_tasks: list[list[float | None]]


class _Figures(Shape):
    accuracy_matrix: list[list[float | None]]
    accuracy_by_stage: list[float]
    final_accuracy: float
    average_incremental_accuracy: float
    forgetting: float | None


class _Results(_Figures):
    validation: _Figures | None
    tasks: list[list[str]]
    steps: list[int]
    seconds: list[float]
    trained_parameters: int
    state_bytes: int
    workers: int


class _TaskMetrics(Shape):
    final_accuracy: float = Field(alias="test/final_accuracy")


class _PredictionTime(Shape):
    seconds_per_image: float


class _Failure(Shape):
    reason: str


def require_known_format(found: Any, what: str) -> None:
    if found != FORMAT:
        raise InputError(f"{what} has format {found}, and this release reads format {FORMAT}. Upgrade Perennial.")


def damaged_record(folder: Folder) -> Damaged:
    is_trial = folder.parts[-2:-1] == ("trials",)
    anew = f"delete {folder} to train it again" if is_trial else f"start anew from {folder / CONFIG}"
    return Damaged(folder / RECORD, f"Restore it, or {anew}.", "is damaged" if folder.has(RECORD) else "is missing")


def holds_a_run(folder: Folder) -> bool:
    """Whether it is a run's or a sweep's folder, even one that has lost its record."""
    return folder.has(RECORD) or (folder.has(CONFIG) and (folder.has("trials") or folder.has(PROGRESS)))


def read_record(folder: Folder) -> dict[str, Any] | None:
    """Read the record as plain JSON. `orchestration.storage.record_types` has its types."""
    if not holds_a_run(folder):
        return None
    try:
        record = read_document(folder, RECORD, Versioned)
    except Damaged:
        raise damaged_record(folder) from None
    require_known_format(record["format"], str(folder))
    return record


def read_results(run: Folder) -> dict[str, Any] | None:
    """None if the run is not finished."""
    return read_document(run, RESULTS, _Results) if run.has(RESULTS) else None


def read_progress(run: Folder) -> dict[str, Any]:
    return upgrade.progress(read_document(run, PROGRESS, _Progress))


def read_task_metrics(run: Folder, number: int) -> dict[str, Any]:
    return read_document(task_folder(run, number), TASK_METRICS, _TaskMetrics)


def read_prediction_seconds(run: Folder) -> float | None:
    """Per image. None if it was not measured, or the file is damaged."""
    with suppress(Damaged):
        return read_document(run, PREDICTION_TIME, _PredictionTime)["seconds_per_image"]
    return None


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
    damage: str | None = None
    """Which of the files that say all this is damaged, and the remedy."""
    results_damaged: bool = False

    @classmethod
    def of(cls, run: Folder) -> "RunState":
        """Read what can be read. A damaged file raises nothing, so that it costs no other run."""
        results, progress, damage, failure = None, {"task": 0, "step": 0}, None, None
        try:
            results = read_results(run)
        except Damaged as error:
            damage = str(error)
        results_damaged = damage is not None
        try:
            progress = read_progress(run) if results or run.has(PROGRESS) else progress
        except Damaged as error:
            damage = damage or str(error)
        if run.has(FAILURE):
            failure = f"its reason is lost, since {run / FAILURE} is damaged"
            with suppress(Damaged):
                failure = read_document(run, FAILURE, _Failure)["reason"]
        task = len(results["tasks"]) if results else progress["task"]
        return cls(results, failure, task, progress["step"], run.has(STOPPED), damage, results_damaged)

    @property
    def name(self) -> str:
        if self.results_damaged:
            return "damaged"
        return "finished" if self.results else "stopped" if self.stopped else "failed" if self.failure else "unfinished"


def record_failure(run: Folder, reason: str) -> None:
    """Record only the first failure, since later ones usually follow from it."""
    if not run.has(FAILURE):
        run.write_json(FAILURE, {"reason": reason})
