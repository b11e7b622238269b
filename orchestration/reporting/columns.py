"""The columns of a comparison's table."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from cl_core.errors import InputError
from cl_core.metrics import FURTHER_FIGURES


class Column(NamedTuple):
    heading: str
    """`{}` stands for the baseline."""
    in_paper: str
    """Its shorter heading in LaTeX."""
    best: Callable[..., float] | None = None


COLUMNS = {
    "seeds": Column("seeds", "Seeds"),
    "final_accuracy": Column("final accuracy", "Final acc. ↑", max),
    "average_incremental_accuracy": Column("average incremental accuracy", "Avg. inc. acc. ↑", max),
    "forgetting": Column("forgetting", "Forgetting ↓", min),
    "anytime_accuracy": Column("anytime accuracy", "Anytime acc. ↑", max),
    "base_accuracy": Column("base classes", "Base ↑", max),
    "novel_accuracy": Column("novel classes", "Novel ↑", max),
    "harmonic_accuracy": Column("harmonic mean", "Harm. mean ↑", max),
    "head_accuracy": Column("head classes", "Head ↑", max),
    "tail_accuracy": Column("tail classes", "Tail ↑", max),
    "task_given_accuracy": Column("with the task given", "Task given ↑", max),
    "kept_images": Column("kept images", "Kept images"),
    "accuracy_difference": Column("accuracy − {}", "Acc. − {}"),
    "forgetting_difference": Column("forgetting − {}", "Forg. − {}"),
    "trained_parameters": Column("trained parameters (thousands)", "Params (k) ↓", min),
    "stored_state": Column("stored state (MB)", "State (MB) ↓", min),
    "training_time": Column("training (s)", "Training (s) ↓", min),
    "prediction_time": Column("prediction (ms/image)", "ms/image ↓", min),
}
SCORES = ("final_accuracy", "average_incremental_accuracy", "forgetting")
"""The LaTeX table's columns, unless the user chooses others."""
OPTIONAL = (*FURTHER_FIGURES, "kept_images")
"""These are shown where some run has them."""


def optional_columns(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """Those of `OPTIONAL` that these results call for."""
    found = [key for key in FURTHER_FIGURES if any(run.get(key) is not None for run in runs)]
    return found + ["kept_images"] * any(run.get("kept_images") for run in runs)


def chosen_columns(names: Sequence[str]) -> list[str]:
    """The keys of `COLUMNS` that a user has named, in that order."""
    keys = [str(name).strip().lower().replace("-", "_").replace(" ", "_") for name in names]
    for name, key in zip(names, keys, strict=True):
        if key not in COLUMNS:
            nearest = difflib.get_close_matches(key, COLUMNS, n=1)
            hint = f"Did you mean {nearest[0]}? " if nearest else ""
            raise InputError(f"--columns has {name!r}, which is not a column. {hint}They are: {', '.join(COLUMNS)}.")
        if keys.count(key) > 1:
            raise InputError(f"--columns has {key} twice. Remove one.")
    if not keys:
        raise InputError(f"--columns is empty. Name some of {', '.join(COLUMNS)}.")
    return keys
