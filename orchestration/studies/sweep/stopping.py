"""Stops a sweep's weaker points between tasks. It reads only finished tasks, so timing cannot change the outcome."""

from statistics import fmean, median

from cl_core.errors import InputError
from orchestration.storage.record import RESULTS, STOPPED, TASK_METRICS, task_folder
from orchestration.studies.trial import CheckedTrial, by_point


def check_stops(stop_after: list[int], trials: list[CheckedTrial]) -> None:
    tasks = min(int(trial.config.data.tasks) for trial in trials)
    if stop_after and not 1 <= stop_after[0] <= stop_after[-1] < tasks:
        raise InputError(f"--stop-after takes tasks between the first and the last, here 1 to {tasks - 1}.")
    if stop_after and not all(trial.config.data.validation for trial in trials):
        raise InputError("--stop-after compares validation accuracy, so data.validation cannot be 0.")


def mean_validation_accuracy(seeds: list[CheckedTrial], task: int) -> float | None:
    """The mean over seeds after that task. None unless every seed got so far."""
    found = [task_folder(trial.folder, task).read_json(TASK_METRICS) for trial in seeds]
    return fmean(metrics["validation/final_accuracy"] for metrics in found) if all(found) else None


def stop_weak(active: list[CheckedTrial], rivals: list[CheckedTrial], task: int) -> list[CheckedTrial]:
    """Stop the active points that are below the median of all that reached this task, and return the others."""
    reached = {point: mean_validation_accuracy(seeds, task) for point, seeds in by_point(rivals).items()}
    known = {point: round(accuracy, 9) for point, accuracy in reached.items() if accuracy is not None}
    survivors = []
    for point, seeds in by_point(active).items():
        finished = any(trial.folder.has(RESULTS) for trial in seeds)
        if point in known and known[point] < median(known.values()) and not finished:
            for trial in seeds:
                trial.folder.write_json(STOPPED, {"after_task": task})
        else:
            survivors += seeds
    return survivors
