"""The driver of a Ray job on the head: it carries out a request, and leaves what is to be brought back."""

import json
import os
import signal
import sys
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

from cl_core.errors import InputError
from orchestration.cluster import UPLOADS, node_folder
from orchestration.cluster.file import RESULTS
from orchestration.cluster.head import FIRST_LINE
from orchestration.cluster.remote import OUTCOME
from orchestration.errors import TrainingFailed
from orchestration.storage.record import read_record
from orchestration.storage.store import Store

_BROUGHT_BACK = (".png", ".parquet", ".yaml", "results.json")


class _SeenFromAfar(Store):
    """Its messages are read on the user's machine."""

    flags: list[str]

    def shown(self, name: str) -> str:
        return str(RESULTS / name)

    def command(self, *words: str) -> str:
        return super().command(*words, *self.flags)


def store_for(request: dict[str, Any]) -> Store:
    # A job's own folder is temporary, and locks and logs of an object store are kept under the working one.
    (folder := node_folder() / "driver").mkdir(exist_ok=True)
    os.chdir(folder)
    store = _SeenFromAfar(request["storage"])
    store.flags = request["flags"]
    return store


def main(job: str) -> None:
    request = json.loads(Path("request.json").read_text())
    sys.path[0] = str(Path.cwd())
    print(FIRST_LINE)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    (back := node_folder() / "jobs" / job / "back").mkdir()
    outcome: dict[str, Any] = {"status": 0}
    try:
        store = store_for(request)
        try:
            result = _carry_out(request, store)
        finally:
            _copy_results(store, request["name"], back)
        outcome["result"] = asdict(result) if is_dataclass(result) and not isinstance(result, type) else result
    except (InputError, TrainingFailed) as error:
        outcome = {"status": 2 if isinstance(error, InputError) else 1, "message": str(error)}
    except KeyboardInterrupt as interruption:
        outcome = {"status": 130, "message": str(interruption) or "Stopped."}
    (back / OUTCOME).write_text(json.dumps(outcome))
    sys.exit(outcome["status"])


def _carry_out(request: dict[str, Any], store: Store) -> Any:
    from orchestration.commands.reproduce import reproduce_in
    from orchestration.commands.resume import resume_in
    from orchestration.commands.run import run_in
    from orchestration.commands.sweep import sweep_in

    name = request["name"]
    if request["command"] == "resume":
        return resume_in(store, name, _with_paths_here(request["overrides"], request), no_ray=False)
    if request["command"] == "run":
        return run_in(store, name, _with_paths_here(request["settings"], request), no_ray=False)
    if request["command"] == "reproduce":
        cells = [cell | {"settings": _with_paths_here(cell["settings"], request)} for cell in request["plan"]["cells"]]
        return reproduce_in(store, name, request["plan"] | {"cells": cells}, no_ray=False)
    plan = request["plan"] | {"settings": _with_paths_here(request["plan"]["settings"], request)}
    return sweep_in(store, name, plan, no_ray=False)


def _with_paths_here(settings: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    """A path of the user's machine means the same path here, else the same within our home, else its uploaded copy."""
    from cl_core.data.sources import open_source
    from cl_core.settings import LOCAL_PATH
    from orchestration.config.layers import Layer
    from orchestration.config.resolve import known_fields, resolve
    from orchestration.config.schema import Config

    found, users_home = dict(settings), Path(request["home"])
    for key, field in known_fields(Config, "cpg").items():
        if LOCAL_PATH in field.metadata and str(settings.get(key)).startswith(("/", "~")):
            path = Path(settings[key]).expanduser()
            places = [path, *([Path.home() / path.relative_to(users_home)] if path.is_relative_to(users_home) else [])]
            places += [Path.home() / UPLOADS / Path(*path.parts[start:]) for start in range(1, len(path.parts))]
            if (here := next((place for place in places if place.exists()), None)) is None:
                raise InputError(
                    f"{key} is {settings[key]}, which the cluster's head does not have. "
                    "Copy its folder to the nodes with `perennial upload FOLDER`, or name a shared folder."
                )
            if here != path:
                print(f"{key} is {here} on the cluster.")
            found[key] = str(here)
    expected = request["data"].get(settings.get("data.source"))
    if expected and open_source(resolve([Layer(found)]).data).fingerprint != expected:
        raise InputError(
            f"{found['data.source']} on the cluster differs from {settings['data.source']} on your machine. "
            "Copy it again with `perennial upload FOLDER`."
        )
    return found


def _copy_results(store: Store, name: str, back: Path) -> None:
    try:
        folder = store.folder(name)
        for file in folder.names():
            if file.endswith(_BROUGHT_BACK):
                (back / file).write_bytes(folder.read(file))
        if item := (read_record(folder) or {}).get("plan", {}).get("item"):  # a paper's table has a report
            (back / item).mkdir()
            for file in (folder / item).names():
                (back / item / file).write_bytes((folder / item).read(file))
        if store.log(name).exists():
            (back / "ray.log").write_bytes(store.log(name).read_bytes()[-(2**22) :])
    except (OSError, InputError) as error:  # the outcome matters more, and already says what is wrong with the storage
        print(f"warning: the results could not be copied ({error}).")


if __name__ == "__main__":
    main(sys.argv[1])
