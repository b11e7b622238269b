"""Trains an exported model on one more task, from the new images alone."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from cl_core.data.scenario import Scenario
from cl_core.data.settings import DataSettings
from cl_core.data.table import UNSPLIT, ImageTable
from cl_core.data.text import some
from cl_core.errors import Diverged, InputError
from cl_core.training.memory import memory_explained
from cl_core.training.sequence import Learner, Listener, Next
from cl_core.training.state import Progress
from orchestration.config.layers import Overrides, override_layer
from orchestration.config.precision import resolved_precision
from orchestration.config.resolve import overridden
from orchestration.config.schema import Config
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.devices import device_here, layout_here
from orchestration.errors import TrainingFailed
from orchestration.model.exported import ExportedModel
from orchestration.model.saving import describe_model, write_model
from orchestration.storage.folder import Folder

SPLITTING = ("train_per_class", "test_per_class", "validation", "test_share", "split_seed", "unreadable")
"""The data settings that carry over. The others described the old data's layout and tasks."""
_MAY_CHANGE = ("data.", "train.", "images.augment")


def config_for_new_task(exported: ExportedModel, data: str | os.PathLike[str], overrides: Overrides) -> Config:
    """The model's settings with the new data and the overrides, which may not change what the model is."""
    stored = exported.description["config"]
    splitting = {key: stored["data"][key] for key in SPLITTING}
    fresh = stored | {"device": "auto", "data": splitting | {"tasks": 1, "class_order": "sorted"}}
    config = overridden(fresh, {"data.source": data} | override_layer(overrides).values)
    before, now = exported.config().identity(through_task=1), config.identity(through_task=1)
    if fixed := [key for key in now if now[key] != before.get(key) and not key.startswith(_MAY_CHANGE)]:
        raise InputError(f"{fixed[0]} is part of the model, and cannot change now. Remove it.")
    if config.data.tasks != 1:
        raise InputError("`learn` adds one task at a time. Remove data.tasks, and call it once for each.")
    return config


def data_settings_for(table: ImageTable, config: Config) -> DataSettings:
    """New data with its own test split is not cut, so the old data's cut does not apply."""
    if UNSPLIT in table.splits:
        return config.data
    cut = {key: DataSettings.model_fields[key].default for key in ("test_share", "split_seed")}
    return config.data.model_copy(update=cut)


def learn_task(exported: ExportedModel, new: Scenario, config: Config, out: Folder, bar: ProgressBar) -> dict[str, Any]:
    """Train on the one task of `new`, write the extended model to `out`, and return its description."""
    scenario = _appended(exported, new, config)
    planned = exported.description["planned_tasks"]
    device = device_here(config.device)
    config = exported.in_its_precision(config, device)
    learner = Learner(
        config, scenario, device, spare_cores=layout_here(config.device).spare_cores, planned_tasks=planned
    )
    learner.restore(exported.snapshot)

    class ShowSteps(Listener):
        def advanced(self, progress: Progress) -> Next:
            bar(f"Learning task {len(scenario.tasks)}", progress.step, progress.steps[-1])
            return Next.CONTINUE

        def warn(self, problem: str) -> None:
            with Terminal() as terminal:
                terminal.warn(problem)

    try:
        with memory_explained(config):
            learner.run(ShowSteps())
    except Diverged as error:
        raise TrainingFailed(f"{error}. Nothing was written. A lower train.lr may help.") from None
    description = describe_model(learner, resolved_precision(config, device))
    description["config"]["data"]["scenario"] = exported.description["config"]["data"]["scenario"]
    write_model(out, learner.model, description)
    return description


def _appended(exported: ExportedModel, new: Scenario, config: Config) -> Scenario:
    """The model's own tasks, without images, and then the new one."""
    (task,), known, texts = new.tasks, exported.class_names, exported.description["class_texts"]
    if exported.description["config"]["data"]["scenario"] == "domains":
        if differing := sorted(set(known) ^ set(new.class_names)):
            raise InputError(f"This model learns domains of the same classes, but they differ in {some(differing)}.")
        names, classes = known, range(len(known))
    elif repeated := [name for name in new.class_names if _alike(name) in set(map(_alike, known))]:
        raise InputError(f"The model knows {some(repeated)} already. {config.data.source} must hold new classes only.")
    elif len(new.class_names) == 1 and exported.description["trains"]:
        raise InputError(
            f"{config.data.source} has one class, and a task learns to tell classes apart: add two or more at once."
        )
    else:
        names, texts = known + new.class_names, texts + new.class_texts
        classes = range(len(known), len(names))
    numbers = np.array([*map(names.index, new.class_names), -1])
    tasks = [*exported.tasks, replace(task, index=len(exported.tasks), classes=classes)]
    return Scenario(new.table, tasks, numbers[new.labels], names, texts)


def _alike(name: str) -> str:
    """Letter case tells classes apart only where they are single letters."""
    return name.casefold().strip() if len(name) > 1 else name
