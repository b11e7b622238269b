"""Turns a stored record into the plan that continues it."""

from typing import assert_never

from cl_core.data.sources import require_source
from cl_core.errors import InputError
from orchestration.config.layers import Layer, flatten, override_layer
from orchestration.config.resolve import explicit_values, overridden, resolve
from orchestration.storage.record_types import (
    ComparisonRecord,
    ReproductionRecord,
    RunRecord,
    SweepRecord,
    named_record,
)
from orchestration.storage.store import Store
from orchestration.storage.study_types import Values
from orchestration.studies.plans import ComparePlan, ReproducePlan, RunPlan, SweepPlan, TrainingPlan


def check_overrides(store: Store, name: str, overrides: Values) -> None:
    """Refuse a resume's bad overrides before PyTorch is imported."""
    plan = stored_plan(store, name, overrides)
    for settings in plan.recipes():
        config = resolve([Layer(settings | (plan.first_point() if isinstance(plan, SweepPlan) else {}))])
        if "data.source" in overrides:
            require_source(*config.data.sources)


def stored_plan(store: Store, name: str, overrides: Values) -> TrainingPlan:
    """Rebuild the plan of a record, with overrides."""

    def changed(settings: Values) -> Values:
        return explicit_values([Layer(settings), override_layer(overrides)])

    match record := named_record(store, name):
        case RunRecord():
            overridden(record.config, overrides)  # refuses an override that would be ignored
            return RunPlan(settings=changed(flatten(record.config)))
        case ReproductionRecord():
            return ReproducePlan(table=record.plan.with_settings(changed))
        case ComparisonRecord():
            if "seed" in overrides:
                raise InputError(f"To add seeds to {name}, repeat its first command with --seeds.")
            return ComparePlan(entries=record.entries, seeds=[]).with_settings(changed)
        case SweepRecord():
            if swept := overrides.keys() & {*record.grid, *(record.search.space if record.search else ())}:
                raise InputError(f"{name} sweeps {min(swept)}. To add values, repeat its first command with them.")
            settings = changed(record.settings)
            return SweepPlan(settings=settings, grid=record.grid, search=record.search, stop_after=record.stop_after)
    assert_never(record)
