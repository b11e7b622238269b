"""`perennial train`: a folder of photos in, a model out. It is a run of one task, and its export."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cl_core.data.cache import cache_key
from cl_core.data.scenario import Scenario, build_scenario
from cl_core.data.sources import open_source, require_source
from cl_core.data.table import ImageTable
from cl_core.data.text import counted, printable
from cl_core.errors import InputError
from orchestration.cluster.file import ClusterChoice
from orchestration.cluster.remote import Remote
from orchestration.commands.place import executor_for
from orchestration.commands.run import submit_run
from orchestration.config.execution import Execution
from orchestration.config.layers import Layer, Overrides, flatten, override_layer, recipe_layers
from orchestration.config.resolve import require_paths, resolve
from orchestration.config.schema import Config
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal, quietly
from orchestration.devices import this_machine
from orchestration.execute import Executor
from orchestration.launch.ray_runtime import uses_running_ray
from orchestration.model.gate import Check, Gate
from orchestration.model.integrity import DESCRIPTION, find_model
from orchestration.model.learned_images import LearnedImages
from orchestration.storage.folder import Folder
from orchestration.storage.outputs import AnyPath, new_folder, output_path
from orchestration.storage.store import Location

if TYPE_CHECKING:
    from orchestration.model.exported import ExportedModel

_ALL_AT_ONCE = {"data.tasks": 1, "data.class_order": "sorted", "data.learn_all": True}
_HELD_OUT, _HELD_OUT_OF_FEW, _FEW = 0.15, 0.3, 150
"""A small folder needs a larger share to be tested and calibrated on."""


@dataclass
class _Job:
    layers: list[Layer]
    config: Config
    scenario: Scenario
    weights_from: "ExportedModel | None" = None
    updates: list[dict[str, Any]] = field(default_factory=list)
    """The model's history since its backbone was adapted."""

    def add(self, layer: Layer) -> None:
        """Beneath the user's overrides."""
        self.layers.insert(-1, layer)
        self.config = resolve(self.layers)


def train(
    data: AnyPath,
    overrides: Overrides = (),
    *,
    out: AnyPath,
    from_model: AnyPath | None = None,
    frozen: bool = False,
    check: AnyPath | None = None,
    margin: float | None = None,
    class_margin: float | None = None,
    storage: Location = None,
    cluster: ClusterChoice = None,
    no_ray: bool = False,
) -> dict[str, Any]:
    """Train a model on all classes of `data`, write it to `out`, and return its description.

    `from_model` is an earlier model of the same folder, whose settings and adapted backbone are kept where they serve.
    """
    checked, own = Check.of(check, margin, class_margin), override_layer(overrides)
    _require_sense(own, from_model, frozen, checked)
    require_source(str(data))
    source = override_layer({"data.source": data})
    layers = [*recipe_layers("frozen/custom" if frozen else "graft/custom"), Layer(_ALL_AT_ONCE), source, own]
    require_paths(resolve([Layer(_ALL_AT_ONCE | {"classifier": "gaussian"}), source] if from_model else layers))
    executor = executor_for(storage, cluster, no_ray)
    if isinstance(executor, Executor):
        _require_apart(executor.store.local, [data, out, *filter(None, [from_model])])
    with Terminal() as terminal:
        with new_folder(out, apart_from=[data, *filter(None, [from_model])]) as draft:
            # After those checks, since PyTorch takes seconds.
            from orchestration.model.exported import ExportedModel
            from orchestration.model.saving import write_copy

            earlier = ExportedModel(from_model, for_update=True) if from_model else None
            job, gate = _job_after(earlier, source, own) if earlier else _job(layers), None
            if checked and from_model:
                learned = LearnedImages().including(job.scenario, job.scenario.learned_rows())
                gate = Gate(checked, from_model, job.config, job.scenario.class_names, learned)
            if earlier and not _follow(earlier, job, terminal):
                description = write_copy(draft, earlier, standalone=False, with_learning=True)
                lines = [f"Nothing changed, so there is nothing to do. {Path(out)} is a copy of {from_model}."]
            else:
                description = _run_and_export(job, executor, _run_name(out, job, earlier), draft)
                lines = _summary(description, job.scenario, out)
        for line in lines:
            terminal.say(line)
        if gate:
            gate.judge(out, terminal)
    return description


def _require_sense(own: Layer, from_model: AnyPath | None, frozen: bool, check: Check | None) -> None:
    if fixed := own.values.keys() & {"data.source", "data.learn_all", "method.adapted_from"}:
        raise InputError(f"`perennial train` sets {min(fixed)} itself. Remove it.")
    if check and not from_model:
        raise InputError("--check compares with an earlier model. Name that with --from, or use `perennial evaluate`.")
    if from_model:
        stored = find_model(from_model, for_update=True)[1]
        if frozen and stored["config"]["method"]["name"] != "nearest-mean":
            raise InputError(f"{from_model} is not frozen, and --from keeps its method. Remove --frozen or --from.")


def _require_apart(storage: Path, folders: list[AnyPath]) -> None:
    for folder in folders:
        if storage.is_relative_to(output_path(folder)):
            raise InputError(f"The run would be kept in {storage}, within {folder}. Add --storage FOLDER.")


def _settings_of(earlier: "ExportedModel") -> Layer:
    """Those of a model that a run made are kept without its tasks and its way of reading the data."""
    values = {
        key: value for key, value in flatten(earlier.config().nested()).items() if key not in Execution.model_fields
    }
    if not values["data.learn_all"]:
        values = {key: value for key, value in values.items() if not key.startswith("data.")}
    return Layer(values | _ALL_AT_ONCE | {"frozen_baseline": True})


def _job_after(earlier: "ExportedModel", source: Layer, own: Layer) -> _Job:
    """A refusal says how the earlier model makes the data be read, since the command does not show that."""
    inherited = _settings_of(earlier)
    try:
        return _job([inherited, source, own])
    except InputError as error:
        changed = [f"data.{key}" for key in earlier.config().data.changed("label_column", "folders")]
        if not (keys := [key for key in changed if key in inherited.values.keys() - own.values.keys()]):
            raise
        raise InputError(
            f"{error} --from keeps the earlier model's {keys[0]}={inherited.values[keys[0]]}. "
            f"If the data has another form now, add {keys[0]}=auto."
        ) from None


def _job(layers: list[Layer]) -> _Job:
    """Read the data, and choose the share to hold out, unless the layers have one."""
    with ProgressBar() as bar:
        table = open_source(resolve(layers).data, bar)
    layers = [_share_for(table), *layers]
    config = resolve(layers)
    scenario = build_scenario(table, config.data, config.seed)
    if len(names := scenario.class_names) < 2:
        raise InputError(
            f"{config.data.source} has only the class {names[0]!r}, and a classifier needs two. "
            "Put each class's photos into a folder of its own."
        )
    return _Job(layers, config, scenario)


def _share_for(table: ImageTable) -> Layer:
    return Layer({"data.test_share": _HELD_OUT_OF_FEW if len(table.labels) < _FEW else _HELD_OUT})


def _follow(earlier: "ExportedModel", job: _Job, terminal: Terminal) -> bool:
    """Say what has changed, and give the job the earlier backbone if that still serves. False if nothing has."""
    from orchestration.model.following import changed_settings, changes_since, why_train_anew
    from orchestration.model.saving import recorded_update

    changes = changes_since(earlier, job.scenario)
    if not earlier.description["knows_all_its_images"]:
        terminal.progress("The model's release did not record its photos, so the changes cannot be listed.")
    elif not (changes or changed_settings(earlier, job.config, job.scenario)):
        return False
    else:
        for line in changes.lines():
            terminal.progress(printable(line))
    if any("calibrated_on" in update for update in earlier.description.get("updates", [])):
        terminal.warn("the new model is calibrated on these photos. Repeat `perennial calibrate` for your camera.")
    if reason := why_train_anew(earlier, job.config, job.scenario, changes):
        terminal.progress(f"Training anew, because {reason}.")
        if job.config.data.test_share == _HELD_OUT_OF_FEW:  # the folder may have outgrown it
            job.add(_share_for(job.scenario.table))
            job.scenario = build_scenario(job.scenario.table, job.config.data, job.config.seed)
    else:
        terminal.progress("Keeping the adapted backbone, and fitting the classifier to the folder as it is now.")
        job.add(Layer({"method.adapted_from": earlier.folder.path, "frozen_baseline": False}))
        updates = recorded_update(earlier, photos=changes.counts())["updates"]
        job.weights_from, job.updates = earlier, [update for update in updates if "calibrated_on" not in update]
    return True


def _run_name(out: AnyPath, job: _Job, earlier: "ExportedModel | None") -> str:
    """The same command on the same photos continues its run, and any other gets a run of its own."""
    inputs = cache_key(job.config.identity(), job.scenario.table.fingerprint, earlier and earlier.checksums)
    return f"train-{re.sub(r'[^A-Za-z0-9_-]', '_', Path(out).resolve().name)[:60]}-{inputs[:8]}"


def _run_and_export(job: _Job, executor: Executor | Remote, name: str, draft: Folder) -> dict[str, Any]:
    from orchestration.model.following import remember_paths, test_split_digest
    from orchestration.model.saving import amend

    if isinstance(executor, Executor) and not _needs_ray(job.config):
        executor.no_ray = True
    with quietly():
        baseline = submit_run(executor, name, job.layers).get("frozen_baseline", {})
    files = executor.model_files(name)
    task = json.loads(files[DESCRIPTION])["tasks"][0] | {"frozen_accuracy": baseline.get("final_accuracy")}
    task["test_split"] = test_split_digest(job.scenario)
    while files:
        draft.write(*files.popitem())
    remember_paths(job.scenario)
    return amend(draft, {"tasks": [task], "updates": job.updates}, job.weights_from)


def _needs_ray(config: Config) -> bool:
    gpus = this_machine(config.device).gpus if config.device in ("auto", "cuda") else 0
    return uses_running_ray() or (gpus > 1 if config.workers == "auto" else config.workers > 1)


def _summary(description: dict[str, Any], scenario: Scenario, out: AnyPath) -> list[str]:
    (task,), method = description["tasks"], description["config"]["method"]["name"]
    accuracies = {
        "frozen": task["frozen_accuracy"],
        "frozen" if method == "nearest-mean" else method: task["test_accuracy"],
    }
    figures = ", ".join(f"{name} {value:.2f}" for name, value in reversed(accuracies.items()) if value is not None)
    is_cut = len(scenario.learned_last()) > 0
    tested = counted(task["test_images"], "held-out photo") + ("" if is_cut else " of your test split")
    if (classes := len(set(scenario.labels[scenario.tasks[0].rows["test"]]))) < len(scenario.class_names):
        tested += f", from {classes} of the {len(scenario.class_names)} classes"
    learned = f"{counted(len(scenario.learned_rows()), 'photo')} of {counted(len(scenario.class_names), 'class')}"
    return [
        f"Accuracy on {tested}: {figures}",
        f"The model has learned {learned}{', those among them' if is_cut else ''}, and is in {Path(out)}",
    ]
