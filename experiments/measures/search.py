"""A 16-point grid on digits. Sharing the first task changes no result, so the full sweep stands for separate runs."""

import tempfile
from pathlib import Path
from typing import Any

import orchestration
from orchestration.storage.record import TASK_METRICS

GRID: dict[str, list[Any]] = {
    "method.eta": [1, 0.99, 0.98, 0.97],
    "method.scaling": ["frobenius", "projector"],
    "method.project_routers": [True, False],
}
STOP_AFTER = [2, 3]


def measure(overrides: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:

        def sweep(stop_after: list[int]) -> tuple[list[dict[str, Any]], dict[str, Any], int]:
            """All trials, the winner, and the tasks trained so far. Without stops, stopped trials are finished."""
            result = orchestration.sweep(
                "cpg/digits", overrides, grid=GRID, stop_after=stop_after, name="s", storage=folder, no_ray=True
            )
            (winner,) = (row for row in result.trials if {key: row[key] for key in GRID} == result.chosen)
            later = [
                task for task in Path(folder, "s").glob(f"trials/*/tasks/*/{TASK_METRICS}") if int(task.parent.name) > 1
            ]
            return result.trials, winner, len(later) + len(list(Path(folder, "s/shared").iterdir()))

        _, found, with_stops = sweep(STOP_AFTER)
        trials, best, shared = sweep([])
    separate = sum(row["data.tasks"] for row in trials)
    for way, count in (("separate runs", separate), ("sharing task 1", shared), ("also stopping", with_stops)):
        print(f"task trainings, {way}: {count} ({count / separate:.2f}×)")
    for split, key in (("validation", "validation_final_accuracy"), ("test", "final_accuracy")):
        print(f"{split} accuracy of the winner: with stops {found[key]:.2f}, without {best[key]:.2f}")
