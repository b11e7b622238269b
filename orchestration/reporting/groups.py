"""Gathers finished runs, and groups those that differ in nothing but the seed."""

import json
from collections.abc import Iterator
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
from orchestration.storage import upgrade
from orchestration.storage.documents import Damaged
from orchestration.storage.folder import Folder
from orchestration.storage.record import read_progress, read_results, trial_folder
from orchestration.storage.record_types import ComparisonRecord, RunRecord, load_record, named_record
from orchestration.storage.store import Store

_PROTOCOL = {
    "data": ("data.", "data"),
    "class-order rules": ("data.class_order", "data.task_classes", "data.class_order_seed"),
    "backbones": ("backbone.", "backbone"),
}


@dataclass(frozen=True)
class Finished:
    folder: Folder
    record: RunRecord
    results: dict[str, Any]
    progress: dict[str, Any]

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

    @property
    def is_sequence(self) -> bool:
        return len(self.runs[0].results["tasks"]) > 1

    """One for each seed."""

    @property
    def identity(self) -> dict[str, Any]:
        return self.runs[0].identity


def run_folders(store: Store, names: list[str]) -> list[Folder]:
    folders = []
    for name in names:
        try:
            record, root = named_record(store, name), store.folder(name)
            if isinstance(record, ComparisonRecord):
                folders += [trial_folder(root, trial.name) for trial in record.trials if not trial.values["search"]]
            else:
                folders += record.run_folders(root)
        except Damaged:  # `gather` says so
            folders.append(store.folder(name))
    return list(dict.fromkeys(folders))


def gather(folders: list[Folder]) -> tuple[list[Group], list[str]]:
    """The groups, and what a reader must know before comparing them."""
    alike: dict[str, dict[int, Finished]] = {}
    notes, unfinished = [], []
    for folder in folders:
        try:
            if not (isinstance(record := load_record(folder), RunRecord) and (results := read_results(folder))):
                unfinished.append(folder.parts[-1])
                continue
            run = Finished(folder, record, upgrade.results(results), read_progress(folder))
        except InputError as error:
            notes.append(f"{folder.parts[-1]} is left out: {error}")
            continue
        if alike.setdefault(json.dumps(run.identity, sort_keys=True), {}).setdefault(run.seed, run) is not run:
            notes.append(f"{folder.parts[-1]} repeats another run with the same seed, and is counted once.")
    if not alike:
        problem = "is finished and intact" if notes else "is finished"
        nothing = f"None of these runs {problem}, so there is nothing to report. `perennial status` shows them."
        raise InputError("\n  ".join([nothing, *notes]))
    if unfinished:
        notes.append(f"Left out, because they are not finished: {', '.join(unfinished)}.")
    members = [list(runs.values()) for runs in alike.values()]
    identities = [runs[0].identity for runs in members]
    for what, keys in _PROTOCOL.items():
        found = [key for key in differing_keys(identities) if key.startswith(keys[0]) or key == keys[1]]
        if found := [key for key in found if what != "data" or key not in _PROTOCOL["class-order rules"]]:
            notes.append(f"These runs have different {what} ({', '.join(found)}). They are never averaged together.")
    recipes = [runs[0].record.recipe for runs in members]
    groups = [
        Group(recipe if recipe and recipes.count(recipe) == 1 else _label(runs[0], identities), runs)
        for recipe, runs in zip(recipes, members, strict=True)
    ]
    return groups, [*notes, *_caveats(groups)]


def _caveats(groups: list[Group]) -> Iterator[str]:
    """What the figures do not show by themselves."""
    for share in sorted({group.identity.get("data.validation", 0) for group in groups} - {0}):
        labels = [group.label for group in groups if group.identity.get("data.validation") == share]
        whose = "These runs" if len(labels) == len(groups) else ", ".join(labels)
        yield (
            f"{whose} held out {100 * share:g}% of the training images for validation, and trained on the rest. "
            "A run on all of them may score higher."
        )
    runs = [run for group in groups for run in group.runs]
    recorded = [run for run in runs if run.results["precision"]]
    automatic = {run.results["precision"] for run in recorded if run.identity.get("train.precision") == "auto"}
    if len(automatic) > 1:
        yield f"train.precision=auto gave {' and '.join(sorted(automatic))} on these devices, so rounding differs."
    if uncounted := [run.folder.parts[-1] for run in runs if run.results["trained_parameters"] is None]:
        yield (
            f"The trained parameters of {', '.join(uncounted)} are left out: Perennial 0.1.0 counted buffers too. "
            "To count them anew from a run's checkpoint, delete its results.json and resume it."
        )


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
