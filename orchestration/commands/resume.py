"""`perennial resume`: go on with a run or a sweep from its folder alone."""

from typing import Any

from cl_core.errors import InputError
from orchestration.commands.run import finish_run
from orchestration.commands.status import named_record
from orchestration.commands.sweep import finish_sweep
from orchestration.config.layers import Overrides, override_layer
from orchestration.config.resolve import overridden
from orchestration.launch.session import open_session
from orchestration.search.grid import Trial
from orchestration.search.outcome import SweepResult
from orchestration.storage.record import read_record, trial_folder
from orchestration.storage.store import Location, Store


def resume(
    name: str, overrides: Overrides = (), *, storage: Location = None, no_ray: bool | None = None
) -> dict[str, Any] | SweepResult:
    """Overrides may change only what cannot alter results, such as `workers`.

    It uses Ray as the first command did, unless `no_ray` says otherwise or several workers are asked for.
    """
    store, changes = Store(storage), override_layer(overrides).values
    named_record(store, name)
    with open_session(store, name) as session:
        record = named_record(store, name)
        if no_ray is None:
            no_ray = record["no_ray"] and str(changes.get("workers", 1)) in ("1", "auto")
        elif no_ray:
            changes = {"workers": "auto"} | changes
        if record["kind"] == "run":
            return finish_run(session, overridden(record["config"], changes), no_ray)
        trials = []
        for listed in record["trials"]:
            folder = trial_folder(session.root, listed["name"])
            if (stored := read_record(folder)) is None:
                raise InputError(f"{folder} is missing. Repeat the sweep's first command to train it again.")
            trials.append(Trial(listed["name"], folder, overridden(stored["config"], changes), listed["values"]))
        return finish_sweep(session, record, trials, no_ray)
