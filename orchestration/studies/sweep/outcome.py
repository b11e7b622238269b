"""Writes and prints a sweep's table, its plots, and the best point as a recipe."""

from pathlib import Path

import yaml

from cl_core.errors import InputError
from orchestration.config.layers import flatten
from orchestration.config.schema import nest
from orchestration.config.yaml_text import to_yaml
from orchestration.console.formats import show_value, show_values
from orchestration.reporting.columns import COLUMNS, optional_columns
from orchestration.reporting.sweep_plot import Plot
from orchestration.reporting.trials import PointResults, choose, to_parquet, trial_row
from orchestration.storage.generated import at_risk, keep_copies, write_generated
from orchestration.storage.record import BEST, TRIALS_TABLE, RunState
from orchestration.storage.study_types import Values
from orchestration.studies.plans import SweepResult
from orchestration.studies.session import Session
from orchestration.studies.trial import CheckedTrial

_COLUMNS = {
    "validation_final_accuracy": "validation\naccuracy",
    "final_accuracy": "test\naccuracy",
    "average_incremental_accuracy": "test average\nincremental",
    "forgetting": "test\nforgetting",
}


def conclude(session: Session, trials: list[CheckedTrial], plot: Plot) -> SweepResult:
    rows = [trial_row(trial.name, trial.config.in_effect(), RunState.of(trial.folder)) for trial in trials]
    by_values: dict[str, PointResults] = {}
    for trial, row in zip(trials, rows, strict=True):
        by_values.setdefault(show_values(trial.values), PointResults(trial.values, [])).rows.append(row)
    points, root, terminal = list(by_values.values()), session.root, session.terminal
    shown = session.store.shown(session.name)
    chosen, keys = choose(points), list(trials[0].values)

    write_generated(root, {TRIALS_TABLE: to_parquet(rows)})
    plots = {f"{Path(key).suffix[1:] or key}.png": key for key in keys if any(p.finished for p in points)}
    write_generated(root, {file: plot(key, points, chosen, session.name) for file, key in plots.items()})

    own = [key for key in optional_columns(rows) if key != "task_given_accuracy"]
    columns = _COLUMNS | {key: f"test\n{COLUMNS[key].heading}" for key in own}
    table = [[*map(show_value, p.values.values()), p.seeds_finished, *map(p.cell, columns)] for p in points]
    terminal.table([*keys, "seeds", *columns.values()], table)
    if chosen:
        winner = next(trial for trial in trials if trial.values == chosen.values)
        recipe = {BEST: to_yaml(nest(_as_recipe(winner)))}
        if at_risk(root, recipe) and not _is_a_trials_recipe(root.read(BEST), trials):
            keep_copies(root, [BEST], terminal.warn)
        write_generated(root, recipe)
        if keys:
            terminal.say(f"Chosen on validation data: {show_values(chosen.values)}")
        command = session.store.command("run", f"{shown}/{BEST}", "--name", f"{session.name}-best")
        terminal.say(f"Train it on all training images: {command}")
    elif not trials[0].config.data.validation:
        terminal.say("Nothing is chosen: data.validation is 0, and test images never choose.")
    terminal.say(f"Table: {shown}/{TRIALS_TABLE}")
    for file in plots:
        terminal.say(f"Plot: {shown}/{file}")
    session.say_where_to_look()
    return SweepResult(rows, chosen.values if chosen else None, session.name)


def _as_recipe(trial: CheckedTrial) -> Values:
    return trial.config.in_effect() | {"data.validation": 0.0}


def _is_a_trials_recipe(content: bytes, trials: list[CheckedTrial]) -> bool:
    """Whether it is a `best.yaml` as an earlier release wrote it, with no checksum and perhaps with fewer settings."""
    try:
        found = yaml.safe_load(content)
        if not isinstance(found, dict) or to_yaml(found) != content:
            return False
        return any(flatten(found).items() <= _as_recipe(trial).items() for trial in trials)
    except (InputError, yaml.YAMLError):
        return False
