"""`perennial resume`: go on with a run or a sweep from its folder alone."""

from typing import Any

from orchestration.commands.run import finish_run
from orchestration.commands.status import named_record
from orchestration.config.layers import Layer, Overrides, override_layer
from orchestration.config.resolve import explicit_values, overridden
from orchestration.launch.session import open_session
from orchestration.search.outcome import SweepResult
from orchestration.search.sweep import Sweep
from orchestration.storage.store import Location, Store


def resume(
    name: str, overrides: Overrides = (), *, storage: Location = None, no_ray: bool | None = None
) -> dict[str, Any] | SweepResult:
    """Overrides may change only what cannot alter results, such as `workers`.

    It uses Ray as the first command did, unless `no_ray` says otherwise or several workers are asked for.
    """
    store, changes = Store(storage), override_layer(overrides).values
    began_without_ray = named_record(store, name)["no_ray"]
    if no_ray is None:
        no_ray = began_without_ray and str(changes.get("workers", 1)) in ("1", "auto")
    elif no_ray:
        changes = {"workers": "auto"} | changes
    with open_session(store, name, no_ray) as session:
        record = named_record(store, name)  # again, now that nobody else can change it
        if record["kind"] == "run":
            return finish_run(session, overridden(record["config"], changes))
        settings = explicit_values([Layer(record["settings"]), override_layer(changes)])
        return Sweep(session, record | {"settings": settings}, [Layer(settings)]).finish()
