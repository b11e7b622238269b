"""`perennial status`: where each run and sweep stands."""

import difflib
from typing import Any

from cl_core.errors import InputError
from orchestration.storage.folder import Folder
from orchestration.storage.record import RECORD, RunState, read_record, trial_folder
from orchestration.storage.store import Location, Store
from orchestration.terminal import Terminal


def status(name: str | None = None, *, storage: Location = None) -> list[dict[str, Any]]:
    """A row for everything in the storage or, given a name, for that run or each trial of that sweep."""
    store = Store(storage)
    if name is None:
        rows = [_summary(store, found) for found in _names(store)]
    elif (record := named_record(store, name))["kind"] == "sweep":
        rows = _trial_rows(store, name, record)
    else:
        rows = [_summary(store, name)]
    with Terminal() as terminal:
        if not rows:
            terminal.say(f"{store.root} holds no run yet. Start one with: {store.command('run', 'cpg/digits')}")
            return rows
        cells = [
            [row["name"], row["state"], row["position"], "-" if (a := row["final_accuracy"]) is None else f"{a:.2f}"]
            for row in rows
        ]
        terminal.table(["name", "state", "position", "final accuracy"], cells, figures=False)
        for row in rows:
            if row["failure"]:
                terminal.say(f"{row['name']}: {row['failure']}")
        for stopped in dict.fromkeys(name or row["name"] for row in rows if row["state"] == "interrupted"):
            terminal.say(f"Go on with: {store.command('resume', stopped)}")
    return rows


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
