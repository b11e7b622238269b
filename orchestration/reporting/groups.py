"""Gathers finished runs, and groups those that differ in nothing but the seed."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from cl_core.errors import InputError
from cl_core.settings import first_task_affected
from orchestration.config.layers import flatten
from orchestration.config.resolve import known_fields
from orchestration.config.schema import Config
from orchestration.console.formats import show_value
from orchestration.runs.records import RunRecord, load_record, named_record
from orchestration.storage.folder import Folder
from orchestration.storage.record import PROGRESS, RESULTS
from orchestration.storage.store import Store

_PROTOCOL = {
    "data": ("data.", "data"),
    "class-order rules": ("data.class_order", "data.task_classes"),
    "backbones": ("backbone.", "backbone"),
}


@dataclass(frozen=True)
class Finished:
    folder: Folder
    record: RunRecord
    results: dict[str, Any]

    @cached_property
    def progress(self) -> dict[str, Any]:
        return self.folder.read_json(PROGRESS)

    @property
    def seed(self) -> int:
        return self.record.config["seed"]

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides its results but the seed. A setting that is newer than the run counts as its default."""
        stored = self.record.config
        # A user's method is not imported, since its code may be elsewhere.
        method = {"name": "linear-probe"} if ":" in stored["method"]["name"] else stored["method"]
        values = flatten(stored)
        with suppress(InputError, ValidationError):  # a later release's run may have what this one does not know
            values = Config.model_validate(stored | {"method": method}).in_effect() | values
        free = {key for key, field in known_fields(Config, "cpg").items() if first_task_affected(field) > 2}
        settings = {key: value for key, value in values.items() if key not in {*free, "seed"}}
        return settings | {"data": self.record.fingerprints.data[:8], "backbone": self.record.fingerprints.backbone[:8]}


@dataclass(frozen=True)
class Group:
    label: str
    runs: list[Finished]
    """One for each seed."""

    @property
    def identity(self) -> dict[str, Any]:
        return self.runs[0].identity


def run_folders(store: Store, names: list[str]) -> list[Folder]:
    folders = (folder for name in names for folder in named_record(store, name).run_folders(store.folder(name)))
    return list(dict.fromkeys(folders))


def gather(folders: list[Folder]) -> tuple[list[Group], list[str]]:
    """The groups, and what a reader must know before comparing them."""
    alike: dict[str, dict[int, Finished]] = {}
    notes, unfinished = [], []
    for folder in folders:
        if not ((results := folder.read_json(RESULTS)) and isinstance(record := load_record(folder), RunRecord)):
            unfinished.append(folder.parts[-1])
            continue
        run = Finished(folder, record, results)
        if alike.setdefault(json.dumps(run.identity, sort_keys=True), {}).setdefault(run.seed, run) is not run:
            notes.append(f"{folder.parts[-1]} repeats another run with the same seed, and is counted once.")
    if not alike:
        raise InputError(
            "None of these runs is finished, so there is nothing to report. `perennial status` shows them."
        )
    if unfinished:
        notes.append(f"Left out, because they are not finished: {', '.join(unfinished)}.")
    members = [list(runs.values()) for runs in alike.values()]
    identities = [runs[0].identity for runs in members]
    for what, keys in _PROTOCOL.items():
        found = [key for key in differing_keys(identities) if key.startswith(keys[0]) or key == keys[1]]
        if found := [key for key in found if what != "data" or key not in _PROTOCOL["class-order rules"]]:
            notes.append(f"These runs have different {what} ({', '.join(found)}). They are never averaged together.")
    return [Group(_label(runs[0], identities), runs) for runs in members], notes


def differing_keys(identities: list[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for identity in identities for key in identity)
    return [key for key in keys if len({show_value(found[key]) for found in identities if key in found}) > 1]


def _label(run: Finished, identities: list[dict[str, Any]]) -> str:
    """The method, and what sets this group apart from others of the same method."""
    own = run.identity
    keys = [
        key for key in differing_keys([i for i in identities if i["method.name"] == own["method.name"]]) if key in own
    ]
    if {"backbone.name", "backbone.weights"} & set(keys):
        keys = [key for key in keys if key != "backbone"]
    return " ".join([own["method.name"], *(f"{key.removeprefix('method.')}={show_value(own[key])}" for key in keys)])
