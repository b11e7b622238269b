"""A sweep's trials as a table, and their means over seeds."""

import io
import json
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cl_core.metrics import FURTHER_FIGURES
from orchestration.storage.record import RunState

FIGURES = ("final_accuracy", "average_incremental_accuracy", "forgetting", "task_mean_accuracy", "signed_forgetting")


def trial_row(name: str, settings: dict[str, Any], state: RunState) -> dict[str, Any]:
    test = state.results or {}
    validation = test.get("validation") or {}
    figures = [*FIGURES, *(figure for figure in FURTHER_FIGURES if figure in test)]
    return {
        "trial": name,
        "status": state.name,
        **settings,
        **{figure: test.get(figure) for figure in figures},
        "new_task_loss": test.get("new_task_loss"),
        **{f"validation_{figure}": validation.get(figure) for figure in figures},
    }


def to_parquet(rows: list[dict[str, Any]]) -> bytes:
    columns = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        values = [row.get(key) for row in rows]
        try:
            columns[key] = pa.array(
                values, pa.float64() if key.removeprefix("validation_") in (*FIGURES, "new_task_loss") else None
            )
        except (pa.ArrowInvalid, pa.ArrowTypeError):  # a setting with two forms, such as 2 and `auto`
            columns[key] = pa.array([value if isinstance(value, str) else json.dumps(value) for value in values])
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()


@dataclass(frozen=True)
class PointResults:
    """One point of the search, with its trial for each seed."""

    values: dict[str, Any]
    rows: list[dict[str, Any]]

    @property
    def finished(self) -> int:
        return sum(row["status"] == "finished" for row in self.rows)

    @property
    def seeds_finished(self) -> str:
        return "stopped" if self.rows[0]["status"] == "stopped" else f"{self.finished}/{len(self.rows)}"

    def spread(self, figure: str) -> tuple[float, float | None] | None:
        """The mean over the finished seeds and, if there are several, the sample standard deviation."""
        found = [row[figure] for row in self.rows if row.get(figure) is not None]
        return (fmean(found), stdev(found) if len(found) > 1 else None) if found else None

    def cell(self, figure: str) -> str:
        if (spread := self.spread(figure)) is None:
            return "-"
        return f"{spread[0]:.2f}" + ("" if spread[1] is None else f" ± {spread[1]:.2f}")


def choose(points: list[PointResults]) -> PointResults | None:
    """The best mean validation accuracy among points whose seeds all finished. Less forgetting breaks a tie."""

    def merit(point: PointResults) -> tuple[float, float]:
        accuracy, forgetting = (point.spread(f"validation_{name}") for name in ("final_accuracy", "forgetting"))
        assert accuracy
        return round(accuracy[0], 9), -forgetting[0] if forgetting else 0

    ranked = [p for p in points if p.finished == len(p.rows) and p.spread("validation_final_accuracy")]
    return max(ranked, key=merit, default=None)
