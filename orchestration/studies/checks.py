"""Checks, before training, that runs can train and would not change what is stored."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from cl_core.errors import InputError
from cl_core.models.loading import backbone_change, backbone_fingerprint, backbone_origin
from cl_core.training.rehearsal import rehearse
from orchestration.config.schema import Config
from orchestration.console.formats import show_value
from orchestration.model.integrity import find_model
from orchestration.storage import provenance
from orchestration.storage.folder import Folder
from orchestration.storage.method_code import edited_since_import, extends_a_shipped_method, own_code_hash
from orchestration.storage.record import RunState
from orchestration.storage.record_types import Fingerprints, Kind, RunRecord, current_origin, load_record
from orchestration.studies.contents import run_files
from orchestration.studies.rebuilding import rebuild
from orchestration.studies.scenarios import Scenarios
from orchestration.studies.trial import CheckedTrial, Trial


def existing_record(folder: Folder, kind: type[Kind]) -> Kind | None:
    """Load the record of a folder that is about to be trained in. Refuses one whose files training would replace."""
    record = load_record(folder)
    if record is not None and not isinstance(record, kind):
        wanted = kind.model_fields["kind"].default
        raise InputError(f"{folder} holds a {record.kind}, not a {wanted}. Use another --name.")
    if record is None and run_files(folder):
        raise InputError(f"{folder} holds files that are not a run. Use another --name.")
    return record


def check_trials(
    trials: Sequence[Trial], warn: Callable[[str], None], *, anew: bool, accept_changed_code: bool
) -> list[CheckedTrial]:
    """Refuse what cannot train or would change a recorded run. With `anew`, what is stored is about to be deleted.

    Nothing is written, except that damaged files are rebuilt once every check has passed.
    """
    scenarios, tried = Scenarios(warn), set()
    runs = [replace(trial, config=scenarios.with_tasks_counted(trial.config)) for trial in trials]
    stored = [None if anew else existing_record(run.folder, RunRecord) for run in runs]
    for run, record in zip(runs, stored, strict=True):
        if record:
            _require_same_settings(run, Config.model_validate(record.config))
    weights_of, code_of = cache(backbone_fingerprint), cache(provenance.method_source_hash)
    origin_of, own_code_of, edited_in = cache(backbone_origin), cache(own_code_hash), cache(edited_since_import)
    unfinished = {run.folder for run in runs if anew or not RunState.of(run.folder).results}
    origin, new_runs = current_origin(), stored.count(None)
    checked, changed_methods = [], set()
    for run, record in zip(runs, stored, strict=True):
        config = run.config
        scenario = scenarios.of(config)
        # The backbone is needed only if something trains. Then finished runs must have had the same one.
        backbone = record.fingerprints.backbone if record and not unfinished else weights_of(config.backbone)
        method = config.method.name
        now = Fingerprints(
            data=scenario.table.fingerprint,
            backbone=backbone,
            method_code=code_of(method),
            own_code=own_code_of(method),
        )
        shape = repr(config.identity(through_task=1) | {"seed": 0, "train.compile": config.train.compile})
        if run.folder in unfinished and shape not in tried:
            tried.add(shape)
            _require_same_backbone(getattr(config.method, "adapted_from", ""), backbone)
            _require_compiler(config)
            rehearse(config, scenario)
        if record is None:
            record = RunRecord.new(**origin, started_among=new_runs, fingerprints=now)
        _require_same_inputs(run, record, now)
        if _has_other_own_code(method, record.fingerprints, now):
            if not accept_changed_code:
                raise InputError(
                    f"The code of {method}, or of a module that it imports, has changed since {run.folder} was "
                    "started. Restore it, add --overwrite, or use another --name. If the change cannot alter results, "
                    "add accept_changed_code=true."
                )
            changed_methods.add(method)
            record.fingerprints.method_code = now.method_code
        if (edited := edited_in(method)) and run.folder in unfinished and not accept_changed_code:
            raise InputError(
                f"This process imported {', '.join(edited)} before the last edit, so it would train the earlier code. "
                "Start it again, or use importlib.reload. If it has the present code, add accept_changed_code=true."
            )
        record.fingerprints.method_code = record.fingerprints.method_code or now.method_code
        if record.fingerprints.method_code != now.method_code:
            changed_methods.add(method)
        if now.own_code:
            record.fingerprints.own_code = now.own_code
        if run.folder in unfinished and not record.backbone_origin and (found := origin_of(config.backbone)):
            record.backbone_origin = found
        record.config, record.skipped_images = config.nested(), len(scenario.table.unreadable)
        checked.append(CheckedTrial(run.name, run.folder, config, run.values, record))
    for method in sorted(changed_methods):
        warn(f"the source of {method} has changed since this was started. What was trained before is reused.")
    for trial, before in zip(checked, stored, strict=True):
        if before:
            rebuild(trial, scenarios, warn)
    return checked


def _require_same_backbone(earlier_model: str, backbone: str) -> None:
    if earlier_model and find_model(earlier_model)[1]["backbone_fingerprint"] != backbone:
        raise InputError(f"method.adapted_from is {earlier_model}, which has another backbone. Remove it.")


def _has_other_own_code(method: str, before: Fingerprints, now: Fingerprints) -> bool:
    if now.own_code is None or before.own_code is not None:
        return now.own_code not in (None, before.own_code)
    # An earlier release's hash includes any shipped base class, which an upgrade may have changed.
    return before.method_code not in (None, now.method_code) and not extends_a_shipped_method(method)


def _require_compiler(config: Config) -> None:
    if config.train.compile and not any(map(shutil.which, [os.environ.get("CXX", "g++"), "clang++"])):
        raise InputError(
            "train.compile needs a C++ compiler, and there is no g++ or clang++. Install one, or remove it."
        )


def _require_same_settings(run: Trial, stored: Config) -> None:
    before, now = stored.identity(), run.config.identity()
    differences = [
        f"  {key}: {before.get(key, 'unused')} -> {now.get(key, 'unused')}"
        for key in before | now
        if before.get(key) != now.get(key)
    ]
    if differences:
        heading = (
            f"{run.folder} was started with other settings, which `perennial resume` keeps. "
            "Undo these changes, add --overwrite, or use another --name:"
        )
        raise InputError("\n".join([heading, *differences]))


def _require_same_inputs(run: Trial, record: RunRecord, found: Fingerprints) -> None:
    if record.fingerprints.data != found.data:
        before, now = (show_value(source) for source in (record.config["data"]["source"], run.config.data.source))
        change = f"the contents of {now} have changed" if before == now else f"data.source: {before} -> {now}"
        change += ". Where sources share a class name, their own names count too" * (len(run.config.data.sources) > 1)
        raise InputError(f"{run.folder} was started on other data ({change}). Restore it, or use another --name.")
    recorded, normalizes = record.fingerprints.backbone, run.config.images.normalize == "backbone"
    if recorded != found.backbone and (other := backbone_change(run.config.backbone, recorded, normalizes=normalizes)):
        if origin := record.backbone_origin:
            other += f" ({origin['file']} of {origin['repository']}@{origin['revision']})"
        raise InputError(f"{run.folder} was started with {other}. Go back to those, or use another --name.")
