"""Where each run and sweep of a storage stands."""

import difflib
from typing import Any

from cl_core.errors import InputError
from orchestration.storage.folder import Folder
from orchestration.storage.record import RECORD, RunState, read_record, trial_folder
from orchestration.storage.store import Store


def status_rows(store: Store, name: str | None) -> list[dict[str, Any]]:
    if name is None:
        return [_summary(store, found) for found in _names(store)]
    record = named_record(store, name)
    return _trial_rows(store, name, record) if "trials" in record else [_summary(store, name)]


def named_record(store: Store, name: str) -> dict[str, Any]:
    if record := read_record(store.folder(name)):
        return record
    nearest = difflib.get_close_matches(name, _names(store), n=1)
    hint = f"Did you mean {nearest[0]}?" if nearest else f"`{store.command('status')}` lists them."
    raise InputError(f"{store.root} holds no run or sweep named {name!r}. {hint}")


def _names(store: Store) -> list[str]:
    return [name for name in store.root.names() if (store.root / name).has(RECORD)]


def _summary(store: Store, name: str) -> dict[str, Any]:
    record = named_record(store, name)
    if record["kind"] == "run":
        return _run_row(name, store.folder(name), store.is_live(name))
    states = [row["state"] for row in _trial_rows(store, name, record)]
    state = next(state for state in ("running", "interrupted", "failed", "finished", "stopped") if state in states)
    position = f"{states.count('finished')} of {len(states)} trials"
    return {"name": name, "state": state, "position": position, "final_accuracy": None, "failure": None}


def _trial_rows(store: Store, name: str, record: dict[str, Any]) -> list[dict[str, Any]]:
    live = store.is_live(name)
    return [
        _run_row(trial["name"], trial_folder(store.folder(name), trial["name"]), live) for trial in record["trials"]
    ]


def _run_row(name: str, folder: Folder, live: bool) -> dict[str, Any]:
    state = RunState.of(folder)
    return {
        "name": name,
        "state": state.name if state.name != "unfinished" else "running" if live else "interrupted",
        "position": f"{state.task} tasks"
        if state.results or state.stopped
        else f"task {state.task + 1}, step {state.step}",
        "final_accuracy": state.results and state.results["final_accuracy"],
        "failure": None if state.results else state.failure,
    }
