"""Deletes runs, in the storage and in MLflow. The caller holds their locks."""

from collections.abc import Callable, Collection

from cl_core.errors import InputError
from orchestration.runs.records import ComparisonRecord, existing_record, named_record
from orchestration.storage.documents import Damaged
from orchestration.storage.folder import Folder
from orchestration.storage.record import COMPARISON_REPORT, CONFIG, PROGRESS, RECORD, trial_folder
from orchestration.storage.store import Store
from orchestration.tracking.deletion import delete_in_mlflow

Warn = Callable[[str], None]


def require_deletable(store: Store, name: str, recipe: str | None = None) -> None:
    """Refuse a folder that Perennial did not write or that lies outside the storage, and an unknown recipe."""
    folder = store.folder(name)
    _require_inside(store, folder)
    try:
        record = named_record(store, name)
    except Damaged:
        if recipe is not None or not (folder.has(CONFIG) and (folder.has("trials") or folder.has(PROGRESS))):
            raise InputError(f"{folder} has no readable {RECORD}, so it may not be a run. Delete it by hand.") from None
        return
    if recipe is not None and not isinstance(record, ComparisonRecord):
        raise InputError(f"{name} is a {record.kind}, which is deleted whole. Name it without /{recipe}.")
    if isinstance(record, ComparisonRecord) and recipe not in (None, *(labels := [e.label for e in record.entries])):
        raise InputError(f"{name} has no recipe {recipe!r}. It has {', '.join(labels)}.")


def delete_run(store: Store, name: str, warn: Warn) -> None:
    """Delete a run, or a sweep or comparison with all its trials."""
    require_deletable(store, name)
    root = store.folder(name)
    delete_in_mlflow(store, [*(trial_folder(root, trial) for trial in (root / "trials").names()), root], warn)
    root.remove(last=RECORD)


def delete_recipes(store: Store, name: str, labels: Collection[str], warn: Warn) -> None:
    """Delete some recipes of a comparison, and its report. Without any other recipe, it is deleted whole."""
    root = store.folder(name)
    record = existing_record(root, ComparisonRecord)
    assert record
    if not (entries := [entry for entry in record.entries if entry.label not in labels]):
        return delete_run(store, name, warn)
    folders = [trial_folder(root, trial.name) for trial in record.trials if trial.values["recipe"] in labels]
    # A shared first task may have been trained by a deleted recipe's old code. Runs that began have their own copy.
    derived = [root / "shared", root / COMPARISON_REPORT]
    for folder in (*folders, *derived):
        _require_inside(store, folder)
    delete_in_mlflow(store, folders, warn)
    for folder in (*folders, *derived):
        folder.remove(last=RECORD)
    record.entries, record.trials = entries, [trial for trial in record.trials if trial.values["recipe"] not in labels]
    record.baseline = entries[0].label if record.baseline in labels else record.baseline
    record.write(root)


def _require_inside(store: Store, folder: Folder) -> None:
    if folder.local and store.root.local:
        expected = store.root.local.resolve().joinpath(*folder.parts)
        if folder.local.resolve() != expected:
            raise InputError(f"{folder} leads to {folder.local.resolve()}, so it is not deleted. Remove it by hand.")
