"""`perennial sweep`: train a recipe at several values and seeds, and choose on validation data."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from cl_core.errors import InputError
from orchestration.admission import check_runs, existing_record, new_record, with_tasks_counted, write_record
from orchestration.commands.run import default_name
from orchestration.config.layers import Layer, Overrides, override_layer, plain_key, recipe_layers
from orchestration.config.resolve import resolve_each
from orchestration.config.schema import nest
from orchestration.config.yaml_text import to_yaml
from orchestration.errors import TrainingFailed
from orchestration.launch.session import Session, open_session
from orchestration.search.grid import Trial, checked_grid, grid_trials, grown
from orchestration.search.outcome import SweepResult, conclude
from orchestration.search.sharing import plan_stages
from orchestration.storage.record import CONFIG, RECORD, RunState
from orchestration.storage.store import Location, Store

VALIDATION_SHARE = 0.1


def sweep(
    recipe: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    grid: Mapping[str, Sequence[Any]],
    seeds: Sequence[int | str] | None = None,
    name: str | None = None,
    storage: Location = None,
    no_ray: bool = False,
) -> SweepResult:
    """Train every combination of the grid's values for each seed (by default, the recipe's).

    Under a name that was used before, earlier values and seeds stay, and only missing trials are trained.
    """
    own = override_layer(overrides)
    axes = {plain_key(key): values for key, values in grid.items()} | ({} if seeds is None else {"seed": seeds})
    if both := own.values.keys() & axes.keys():
        raise InputError(f"{min(both)} is both set and swept. Remove {min(both)}={own.values[min(both)]}.")
    layers = [*_with_validation(recipe_layers(recipe)), own]
    requested = checked_grid(layers, axes)
    if name is None:
        name = "-".join([default_name(recipe), *([key.rpartition(".")[2] for key in requested][:-1] or ["seeds"])])
    with open_session(Store(storage), name) as session:
        record = existing_record(session.root, "sweep")
        whole = grown(record["grid"], requested, session.root) if record else requested
        record = (record or new_record("sweep")) | {"grid": whole}
        return finish_sweep(session, record, grid_trials(layers, whole, session.root), no_ray)


def finish_sweep(session: Session, record: dict[str, Any], trials: list[Trial], no_ray: bool) -> SweepResult:
    trials = with_tasks_counted(trials)
    records = check_runs(list(trials), session.terminal.warn)
    common = {key: value for key, value in trials[0].config.in_effect().items() if key not in record["grid"]}
    listed = [{"name": trial.name, "values": trial.values} for trial in trials]
    record = record | {"config": nest(common), "trials": listed, "no_ray": no_ray}

    def write_records() -> None:
        for trial, trial_record in zip(trials, records, strict=True):
            write_record(trial, trial_record)
        session.root.write_json(RECORD, record)
        session.root.write(CONFIG, to_yaml(record["config"]))

    session.train(plan_stages(trials, records, session.root), no_ray, write_records)
    result = conclude(session, trials)
    session.root.write_json(RECORD, record | {"chosen": result.chosen})
    session.tracker.sync(final=True)
    failures = [f"  {t.name}: {state.failure}" for t in trials if not (state := RunState.of(t.folder)).results]
    if failures:
        raise TrainingFailed("\n".join([f"{len(failures)} of {len(trials)} trials failed:", *failures]))
    return result


def _with_validation(recipe: list[Layer]) -> list[Layer]:
    """A recipe is written for a run, which holds nothing out. Only an override can keep it so in a sweep."""
    shares = [Layer({key: layer.values[key]}) for layer in recipe for key in layer.values if key == "data.validation"]
    if shares and resolve_each([shares])[0].data.validation:
        return recipe
    return [*recipe, Layer({"data.validation": VALIDATION_SHARE})]
