"""Where each run and sweep of a storage stands."""

from typing import Any

from cl_core.errors import InputError
from orchestration.storage.folder import Folder
from orchestration.storage.record import RunState
from orchestration.storage.record_types import Record, RunRecord, load_record, named_record, recorded_names
from orchestration.storage.store import Store

_MOST_PRESSING_FIRST = ("running", "damaged", "interrupted", "failed", "finished", "stopped")


def status_rows(store: Store, name: str | None) -> list[dict[str, Any]]:
    """A row for everything in the storage or, given a name, for that run or each trial of that sweep."""
    if name is None:
        return [_summary(store, found) for found in recorded_names(store)]
    record = named_record(store, name)
    return [_summary(store, name)] if isinstance(record, RunRecord) else _trial_rows(store, name, record)


def _summary(store: Store, name: str) -> dict[str, Any]:
    try:
        record = named_record(store, name)
    except (InputError, OSError) as error:
        return _unreadable_row(name, error)
    if isinstance(record, RunRecord):
        return _run_row(name, store.folder(name), store.is_live(name))
    states = [row["state"] for row in _trial_rows(store, name, record)]
    state = next((state for state in _MOST_PRESSING_FIRST if state in states), "finished")
    hint = f"`{store.command('status', name)}` names the damaged files." if state == "damaged" else None
    position = f"{states.count('finished')} of {len(states)} trials"
    return {"name": name, "state": state, "position": position, "final_accuracy": None, "failure": hint}


def _trial_rows(store: Store, name: str, record: Record) -> list[dict[str, Any]]:
    live = store.is_live(name)
    return [_run_row(folder.parts[-1], folder, live) for folder in record.run_folders(store.folder(name))]


def _run_row(name: str, folder: Folder, live: bool) -> dict[str, Any]:
    try:
        load_record(folder)
        state = RunState.of(folder)
    except (InputError, OSError) as error:
        return _unreadable_row(name, error)
    unfinished = "running" if live else "interrupted"
    return {
        "name": name,
        "state": "damaged" if state.damage else state.name if state.name != "unfinished" else unfinished,
        "position": f"{state.task} tasks"
        if state.results or state.stopped
        else f"task {state.task + 1}, step {state.step}",
        "final_accuracy": state.results and state.results["final_accuracy"],
        "failure": state.damage or (None if state.results else state.failure),
    }


def _unreadable_row(name: str, error: Exception) -> dict[str, Any]:
    return {"name": name, "state": "damaged", "position": "-", "final_accuracy": None, "failure": str(error)}
