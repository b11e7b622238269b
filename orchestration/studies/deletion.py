"""Deletes runs, in the storage and in MLflow: only what Perennial wrote. The caller holds their leases."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path, PurePath

from cl_core.errors import InputError
from orchestration.storage.documents import Damaged, damage_in
from orchestration.storage.folder import Folder
from orchestration.storage.generated import REPORT_LISTING
from orchestration.storage.record import BEST, COMPARISON_REPORT, CONFIG, RECORD, STOP, TRIALS_TABLE, trial_folder
from orchestration.storage.record_types import (
    ComparisonRecord,
    Record,
    ReproductionRecord,
    RunRecord,
    SweepRecord,
    load_record,
    named_record,
)
from orchestration.storage.store import Store
from orchestration.studies.contents import generated_files, run_files, shared_task_files, shows_training
from orchestration.studies.plans import ComparePlan, TrainingPlan
from orchestration.tracking.deletion import delete_in_mlflow

Warn = Callable[[str], None]
_MOST_NAMED = 5
_KIND_OF_COMMAND = {"run": "run", "sweep": "sweep", "compare": "comparison", "reproduce": "reproduction"}


@dataclass(frozen=True)
class Deletion:
    root: Folder
    runs: list[Folder]
    """The folders that have an MLflow run, trials before their parent."""
    files: list[Folder]
    """Each record comes after the files that it vouches for, so an interrupted deletion can be repeated."""
    remaining: ComparisonRecord | None = None
    """The record of a comparison that keeps some recipes."""


def plan_deletion(store: Store, name: str, recipes: Collection[str] | None = None) -> Deletion:
    """Plan to delete a run, a sweep or a comparison, or some of a comparison's recipes. Refuses any other folder."""
    root = store.folder(name)
    _require_inside(store, root)
    try:
        record = named_record(store, name)
    except Damaged:
        if recipes is not None or not shows_training(root):
            raise InputError(f"{root} has no readable {RECORD}, so it may not be a run. Delete it by hand.") from None
        record = None
    if recipes is not None:
        assert record
        if not isinstance(record, ComparisonRecord):
            raise InputError(f"{name} is a {record.kind}, which is deleted whole. Name it without /{min(recipes)}.")
        labels = [entry.label for entry in record.entries]
        if unknown := set(recipes) - set(labels):
            raise InputError(f"{name} has no recipe {min(unknown)!r}. It has {', '.join(labels)}.")
        if set(labels) - set(recipes):
            return _of_recipes(store, root, record, recipes)
    if isinstance(record, RunRecord) or (record is None and not root.has("trials")):
        return Deletion(root, [root], run_files(root))
    return _with_trials(store, root, record)


def plan_overwriting(store: Store, name: str, plan: TrainingPlan) -> Deletion | None:
    """What `--overwrite` deletes: all that is stored under the name or, of a comparison, the plan's recipes."""
    root, whole = store.folder(name), plan_deletion(store, name)
    doomed = [file.local for file in whole.files if file.local]
    for key, value in (item for settings in plan.recipes() for item in settings.items()):
        is_inside = root.local and isinstance(value, str) and Path(value).is_relative_to(root.local)
        if is_inside and any(file.is_relative_to(value) for file in doomed):
            raise InputError(f"{key} lies in {root}, which --overwrite would delete. Move it, or use another --name.")
    stored = None if damage_in(load_record, root) else load_record(root)
    if stored and stored.kind != _KIND_OF_COMMAND[plan.command]:
        raise InputError(
            f"{root} holds a {stored.kind}, which `perennial {plan.command}` does not overwrite. "
            f"Use another --name, or first: {store.command('delete', name)}"
        )
    if isinstance(stored, ComparisonRecord) and isinstance(plan, ComparePlan):
        recipes = {entry.label for entry in stored.entries} & set(plan.labels())
        return plan_deletion(store, name, recipes) if recipes else None
    return whole


def carry_out(store: Store, deletions: list[Deletion], warn: Warn) -> None:
    runs, files = [run for each in deletions for run in each.runs], [file for each in deletions for file in each.files]
    delete_in_mlflow(store, runs, files, warn)
    for deletion in deletions:
        root = deletion.root
        root.delete_partial_files()
        (root / ".ray").delete_tree()
        for file in deletion.files:
            file.unlink()
        emptied = {file.parts[:depth] for file in deletion.files for depth in range(2, len(file.parts))}
        emptied |= {(*run.parts, name) for run in deletion.runs for name in ("checkpoints", "tasks", "trials")}
        for parts in sorted(emptied, key=len, reverse=True):
            Folder(root.location, parts).delete_if_empty()
        if deletion.remaining:
            deletion.remaining.write(root)
        elif kept := root.names():
            named = ", ".join(kept[:_MOST_NAMED]) + (", ..." if kept[_MOST_NAMED:] else "")
            warn(f"{root} keeps what Perennial did not write, or what was edited since: {named}.")


def _with_trials(store: Store, root: Folder, record: Record | None) -> Deletion:
    _require_inside(store, root / "trials")
    listed = record.run_folders(root) if record else []
    trials = [
        trial
        for trial in (trial_folder(root, name) for name in (root / "trials").subfolders())
        # Trials are recorded just before they are listed. Any other unlisted one is a copy that the user made.
        if trial in listed or (shows_training(trial) and (record is None or set(trial.names()) <= {RECORD, CONFIG}))
    ]
    files = [
        *shared_task_files(root),
        *(f for trial in trials for f in ([trial] if trial.is_link else run_files(trial))),
    ]
    summaries, reports = [], [COMPARISON_REPORT] if record is None or isinstance(record, ComparisonRecord) else []
    if record is None or isinstance(record, SweepRecord):
        keys = [*record.grid, *(record.search.space if record.search else ())] if record else []
        summaries = [BEST, TRIALS_TABLE, *(f"{PurePath(key).suffix[1:] or key}.png" for key in keys if key != "seed")]
    if isinstance(record, ReproductionRecord):  # it has a report for each table that was ever asked for
        reports = [name for name in root.subfolders() if (root / name).has(REPORT_LISTING)]
    derived = [*(file for name in reports for file in generated_files(root / name)), *generated_files(root, summaries)]
    last = [root / name for name in (STOP, CONFIG, RECORD)]
    return Deletion(root, [*(trial for trial in trials if not trial.is_link), root], [*derived, *files, *last])


def _of_recipes(store: Store, root: Folder, record: ComparisonRecord, labels: Collection[str]) -> Deletion:
    trials = [trial_folder(root, trial.name) for trial in record.trials if trial.values["recipe"] in labels]
    for trial in trials:
        _require_inside(store, trial)
    # A shared first task may have been trained by a deleted recipe's old code. Runs that began have their own copy.
    derived = [*shared_task_files(root), *generated_files(root / COMPARISON_REPORT)]
    record.entries = [entry for entry in record.entries if entry.label not in labels]
    record.trials = [trial for trial in record.trials if trial.values["recipe"] not in labels]
    record.baseline = record.entries[0].label if record.baseline in labels else record.baseline
    return Deletion(root, trials, [*derived, *(file for trial in trials for file in run_files(trial))], record)


def _require_inside(store: Store, folder: Folder) -> None:
    if folder.local and store.root.local:
        expected = store.root.local.resolve().joinpath(*folder.parts)
        if (found := Path(os.path.realpath(folder.local))) != expected:
            raise InputError(f"{folder} leads to {found}, so it is not deleted. Remove it by hand.")
