"""The driver of a Ray job on the head: it carries out a plan, and leaves its results for the user's machine."""

import json
import signal
import sys
from pathlib import Path

from pydantic import TypeAdapter

from cl_core.errors import InputError
from orchestration.cluster import NAMED_DATA, UPLOADS
from orchestration.cluster.messages import FIRST_LINE, OUTCOME, REQUEST, Outcome, Request, job_folder
from orchestration.console.terminal import quietly
from orchestration.errors import TrainingFailed
from orchestration.execute import Executor
from orchestration.storage.record import COMPARISON_REPORT
from orchestration.storage.record_types import ComparisonRecord, ReproductionRecord, load_record
from orchestration.storage.store import Store
from orchestration.storage.study_types import Values
from orchestration.studies.plans import Plan

_COPIED_BACK = (".png", ".parquet", ".yaml", "results.json")


def main(job: str) -> None:
    sent = json.loads(Path(REQUEST).read_text())
    request, plan = Request.model_validate(sent), TypeAdapter[Plan](Plan).validate_python(sent)
    assert isinstance(request.name, str)
    sys.path[0] = str(Path.cwd())
    print(FIRST_LINE)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    (back := job_folder(job) / "back").mkdir()
    try:
        store = request.open_store()
        try:
            plan = plan.with_settings(lambda settings: _with_paths_here(settings, request))
            with quietly(request.quiet):
                outcome = Outcome(status=0, result=Executor(store).submit(request.name, plan))
        finally:
            _copy_results(store, request.name, back)
    except (InputError, TrainingFailed) as error:
        outcome = Outcome(status=2 if isinstance(error, InputError) else 1, message=str(error))
    except KeyboardInterrupt as interruption:
        outcome = Outcome(status=130, message=str(interruption) or "Stopped.")
    (back / OUTCOME).write_text(json.dumps(outcome.model_dump()))
    sys.exit(outcome.status)


def _with_paths_here(settings: Values, request: Request) -> Values:
    """Translate the user's paths: to the same path here, else the same within our home, else the uploaded copy."""
    from cl_core.data.sources import open_source
    from cl_core.methods import METHODS
    from cl_core.settings import LOCAL_PATH
    from orchestration.config.layers import Layer
    from orchestration.config.resolve import known_fields, resolve
    from orchestration.config.schema import Config
    from orchestration.config.values import listed

    found, method = dict(settings), settings.get("method.name", "")
    for key, field in known_fields(Config, method if method in METHODS else "cpg").items():
        if LOCAL_PATH in field.metadata and key in settings:
            here = [_path_here(key, name, Path(request.home)) for name in listed(settings[key])]
            found[key] = here if isinstance(settings[key], list) else here[0]
    for theirs, ours in zip(*(listed(own.get("data.source", "")) for own in (settings, found)), strict=True):
        if expected := request.data.get(theirs):
            data = resolve([Layer(found)]).data.model_copy(update={"source": ours})
            if open_source(data).fingerprint != expected:
                raise InputError(
                    f"{ours} on the cluster differs from {theirs} on your machine. "
                    "Copy it again with `perennial upload FOLDER`."
                )
    return found


def _path_here(key: str, name: str, users_home: Path) -> str:
    if not str(name).startswith(("/", "~")):
        return name
    path = Path(name).expanduser()
    places = [path, *([Path.home() / path.relative_to(users_home)] if path.is_relative_to(users_home) else [])]
    places += [Path.home() / UPLOADS / Path(*path.parts[1:])]
    places += [Path.home() / NAMED_DATA / Path(*path.parts[start:]) for start in range(1, len(path.parts))]
    if (here := next((place for place in places if place.exists()), None)) is None:
        raise InputError(
            f"{key} is {name}, which the cluster's head does not have. "
            "Copy its folder to the nodes with `perennial upload FOLDER`, or name a shared folder."
        )
    if here != path:
        print(f"{key} is {here} on the cluster.")
    return str(here)


def _copy_results(store: Store, name: str, back: Path) -> None:
    try:
        folder = store.folder(name)
        for file in folder.names():
            if file.endswith(_COPIED_BACK):
                (back / file).write_bytes(folder.read(file))
        if isinstance(record := load_record(folder), ReproductionRecord | ComparisonRecord):  # it has a report
            item = record.plan.item if isinstance(record, ReproductionRecord) else COMPARISON_REPORT
            (back / item).mkdir()
            for file in (folder / item).names():
                (back / item / file).write_bytes((folder / item).read(file))
        if store.log(name).exists():
            (back / "ray.log").write_bytes(store.log(name).read_bytes()[-(2**22) :])
    except (OSError, InputError) as error:  # the outcome matters more, and already says what is wrong with the storage
        print(f"warning: the results could not be copied ({error}).")


if __name__ == "__main__":
    main(sys.argv[1])
