"""Everything that is checked before training, and the record that is written once all of it holds."""

import os
import shutil
import socket
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeVar

import torch

from cl_core.data.findings import warnings_about
from cl_core.data.scenario import Scenario, build_scenario
from cl_core.data.sources import READING, open_source
from cl_core.data.table import ImageTable
from cl_core.data.text import printable
from cl_core.errors import InputError
from cl_core.models.continual import ContinualModel
from cl_core.models.loading import backbone_fingerprint
from orchestration.config.schema import Config
from orchestration.config.yaml_text import to_yaml
from orchestration.data_progress import DataProgress
from orchestration.storage import provenance
from orchestration.storage.folder import Folder
from orchestration.storage.record import CONFIG, FORMAT, RECORD, RESULTS, read_record


@dataclass(frozen=True)
class Run:
    """A run, or one trial of a sweep."""

    name: str
    folder: Folder
    config: Config


AnyRun = TypeVar("AnyRun", bound=Run)


class _Scenarios:
    """Reads each source once, however many runs share it."""

    def __init__(self, warn: Callable[[str], None] = lambda _: None) -> None:
        self._tables: dict[str, ImageTable] = {}
        self._warn = warn

    def of(self, config: Config) -> Scenario:
        key = config.data.model_dump_json(include=READING)
        if is_new := key not in self._tables:
            with DataProgress() as report:
                self._tables[key] = open_source(config.data, report)
        scenario = build_scenario(self._tables[key], config.data, config.seed)
        for warning in warnings_about(scenario) if is_new else ():
            self._warn(printable(warning))
        return scenario


def with_tasks_counted(runs: list[AnyRun]) -> list[AnyRun]:
    """Replace `data.tasks=auto` by the number that the data gives, so that all that follows can rely on it."""
    scenarios = _Scenarios()

    def counted(config: Config) -> Config:
        data = config.data.model_copy(update={"tasks": len(scenarios.of(config).tasks)})
        return config.model_copy(update={"data": data})

    return [replace(run, config=counted(run.config)) if run.config.data.tasks == "auto" else run for run in runs]


def existing_record(folder: Folder, kind: str) -> dict[str, Any] | None:
    record = read_record(folder)
    if record and record["kind"] != kind:
        raise InputError(f"{folder} holds a {record['kind']}, not a {kind}. Use another --name.")
    # A sweep's trials are recorded just before the sweep itself.
    if record is None and set(folder.names()) - {"trials"}:
        raise InputError(f"{folder} holds files that are not a run. Use another --name.")
    return record


def new_record(kind: str) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "kind": kind,
        "id": uuid.uuid4().hex,
        "git_commit": provenance.git_commit(),
        "versions": provenance.versions(),
    }


def check_runs(runs: list[Run], warn: Callable[[str], None]) -> list[dict[str, Any]]:
    """Refuse what cannot train or would change a recorded run. Returns the records to write, and writes nothing."""
    stored = [existing_record(run.folder, "run") for run in runs]
    for run, record in zip(runs, stored, strict=True):
        if record:
            _require_same_settings(run, Config.model_validate(record["config"]))
    scenarios, fingerprint_of, tried = _Scenarios(warn), cache(backbone_fingerprint), set()
    source_hash_of = cache(provenance.method_source_hash)
    unfinished = {run.folder for run in runs if not run.folder.has(RESULTS)}
    fresh = new_record("run") | {"started_among": stored.count(None)}
    records, changed_methods = [], set()
    for run, record in zip(runs, stored, strict=True):
        config = run.config
        scenario = scenarios.of(config)
        facts = {"data": scenario.table.fingerprint, "method_code": source_hash_of(config.method.name)}
        if unfinished:  # also for finished runs, since new ones will be compared with them
            facts["backbone"] = fingerprint_of(config.backbone)
        shape = repr(config.identity(through_task=1) | {"seed": 0, "train.compile": config.train.compile})
        if run.folder in unfinished and shape not in tried:
            tried.add(shape)
            try_model(config, scenario)
        if record:
            _require_same_inputs(run, record, facts)
            # The first release stored another hash, as `method`, which cannot be compared with this one.
            if record["fingerprints"].setdefault("method_code", facts["method_code"]) != facts["method_code"]:
                changed_methods.add(config.method.name)
        record = record or fresh | {"id": uuid.uuid4().hex, "fingerprints": facts}
        records.append(record | {"config": config.nested(), "skipped_images": len(scenario.table.unreadable)})
    for method in sorted(changed_methods):
        warn(f"the source of {method} has changed since this was started. What was trained before is reused.")
    return records


def write_record(run: Run, record: dict[str, Any]) -> None:
    run.folder.write_json(RECORD, record)
    run.folder.write(CONFIG, to_yaml(record["config"]))


def require_recorded_data(folder: Folder, config: Config, scenario: Scenario) -> None:
    """For a worker, which may start on another machine, or long after the run was admitted."""
    if (record := read_record(folder)) and record["fingerprints"]["data"] != scenario.table.fingerprint:
        raise InputError(
            f"{config.data.source} on {socket.gethostname()} is not the data that {folder} was started on. "
            "Restore it, then resume."
        )


def try_model(config: Config, scenario: Scenario) -> None:
    """Build the model as it will be at the last task. This also downloads the backbone, once."""
    if config.train.compile and not any(map(shutil.which, [os.environ.get("CXX", "g++"), "clang++"])):
        raise InputError(
            "train.compile needs a C++ compiler, and there is no g++ or clang++. Install one, or remove it."
        )
    model = ContinualModel(config, len(scenario.tasks), torch.device("cpu"))
    for task in scenario.tasks:
        model.add_task(task)


def _require_same_settings(run: Run, stored: Config) -> None:
    before, now = stored.identity(), run.config.identity()
    differences = [
        f"  {key}: {before.get(key, 'unused')} -> {now.get(key, 'unused')}"
        for key in before | now
        if before.get(key) != now.get(key)
    ]
    if differences:
        heading = f"{run.folder} was started with other settings. Undo these changes, or use another --name:"
        raise InputError("\n".join([heading, *differences]))


def _require_same_inputs(run: Run, record: dict[str, Any], facts: dict[str, str]) -> None:
    if record["fingerprints"]["data"] != facts["data"]:
        before, now = record["config"]["data"]["source"], run.config.data.source
        change = f"the contents of {now} have changed" if before == now else f"data.source: {before} -> {now}"
        raise InputError(f"{run.folder} was started on other data ({change}). Restore it, or use another --name.")
    if facts.get("backbone") not in (None, record["fingerprints"]["backbone"]):
        raise InputError(
            f"{run.folder} was started with other weights for {run.config.backbone.name}. "
            "Restore them, or use another --name."
        )
