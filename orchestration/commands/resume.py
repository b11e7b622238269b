"""`perennial resume`: go on with a run or a sweep from its folder alone."""

from typing import Any

from cl_core.errors import InputError
from orchestration.cluster.file import ClusterChoice, find_cluster
from orchestration.cluster.remote import Remote
from orchestration.commands.run import finish_run
from orchestration.config.layers import Layer, Overrides, override_layer
from orchestration.config.resolve import explicit_values, overridden
from orchestration.launch.session import open_session
from orchestration.reproduction.running import finish_reproduction
from orchestration.search.outcome import SweepResult
from orchestration.search.sweep import Sweep
from orchestration.storage.status import named_record
from orchestration.storage.store import Location, Store


def resume(
    name: str,
    overrides: Overrides = (),
    *,
    storage: Location = None,
    cluster: ClusterChoice = None,
    no_ray: bool | None = None,
) -> dict[str, Any] | SweepResult:
    """Overrides may change only what cannot alter results, such as `workers`.

    It uses Ray as the first command did, unless `no_ray` says otherwise or several workers are asked for.
    """
    changes = override_layer(overrides).values
    if found := find_cluster(cluster, no_ray, name):
        remote = Remote(found)
        methods = remote.query("methods", name, storage)
        result = remote.carry_out({"command": "resume", "overrides": changes}, name, storage, methods)
        return SweepResult(**result) if "trials" in result else result
    return resume_in(Store(storage), name, changes, no_ray)


def resume_in(store: Store, name: str, changes: dict[str, Any], no_ray: bool | None) -> dict[str, Any] | SweepResult:
    began_without_ray = named_record(store, name)["no_ray"]
    if no_ray is None:
        no_ray = began_without_ray and str(changes.get("workers", 1)) in ("1", "auto")
    elif no_ray:
        changes = {"workers": "auto"} | changes

    def changed(settings: dict[str, Any]) -> dict[str, Any]:
        return explicit_values([Layer(settings), override_layer(changes)])

    with open_session(store, name, no_ray) as session:
        record = named_record(store, name)  # again, now that nobody else can change it
        if record["kind"] == "run":
            return finish_run(session, overridden(record["config"], changes))
        if record["kind"] == "reproduction":
            cells = [cell | {"settings": changed(cell["settings"])} for cell in record["plan"]["cells"]]
            return finish_reproduction(session, record["plan"] | {"cells": cells})
        if swept := changes.keys() & {*record["grid"], *(record["search"] or {}).get("space", ())}:
            raise InputError(f"{name} sweeps {min(swept)}. To add values, repeat its first command with them.")
        settings = changed(record["settings"])
        return Sweep(session, record | {"settings": settings}, [Layer(settings)]).finish()
