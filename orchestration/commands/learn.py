"""`perennial learn`: teach an exported model one more task, from the new images alone."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cl_core.data.scenario import Scenario, build_scenario
from cl_core.data.settings import DataSettings
from cl_core.data.sources import open_source
from cl_core.data.table import UNSPLIT
from cl_core.data.text import some
from cl_core.errors import Diverged, InputError
from cl_core.training.sequence import Learner, Listener, Next
from cl_core.training.state import Progress
from orchestration.config.layers import Overrides, override_layer
from orchestration.config.resolve import overridden
from orchestration.config.schema import Config
from orchestration.data_progress import DataProgress
from orchestration.errors import TrainingFailed
from orchestration.launch.machine import device_here
from orchestration.model.kept import KeptModel
from orchestration.model.new_folder import new_folder
from orchestration.model.saving import describe_model, write_model
from orchestration.storage.folder import Folder
from orchestration.terminal import Terminal

_SPLITTING = ("train_per_class", "test_per_class", "validation", "test_share", "split_seed", "unreadable")
"""The data settings that carry over. The others described the old data's layout and tasks."""
_MAY_CHANGE = ("data.", "train.", "images.augment")


def learn(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    out: str | os.PathLike[str],
) -> dict[str, Any]:
    """Write the grown model to `out`, and return its description. `model` is only read."""
    kept = KeptModel(model)
    config = _config_for(kept, data, overrides)
    with new_folder(out) as draft, DataProgress() as report:
        table, settings = open_source(config.data, report), config.data
        if UNSPLIT not in table.splits:  # the old data's cut has nothing to do here
            cut = {key: DataSettings.model_fields[key].default for key in ("test_share", "split_seed")}
            settings = settings.model_copy(update=cut)
        scenario = _appended(kept, build_scenario(table, settings, config.seed), config)
        learner = Learner(config, scenario, device_here(config.device), planned_tasks=kept.description["planned_tasks"])
        learner.restore(kept.snapshot)
        steps = config.train.epochs * config.train.steps_per_epoch(len(scenario.tasks[-1].rows["train"]))

        class Watcher(Listener):
            def advanced(self, progress: Progress) -> Next:
                report(f"Learning task {len(scenario.tasks)}", progress.step, steps)
                return Next.CONTINUE

        try:
            learner.run(Watcher())
        except Diverged as error:
            raise TrainingFailed(f"{error}. Nothing was written. A lower train.lr may help.") from None
        description = describe_model(learner)
        description["config"]["data"]["scenario"] = kept.description["config"]["data"]["scenario"]
        write_model(Folder(str(draft)), learner.model, description)
    with Terminal() as terminal:
        accuracy, classes = description["tasks"][-1]["test_accuracy"], len(scenario.class_names)
        used = ", ".join(f"{len(rows)} {split}" for split, rows in scenario.tasks[-1].rows.items())
        limits = "".join(f", data.{key}={getattr(settings, key)}" for key in settings.changed(*_SPLITTING))
        terminal.say(f"Images used, of {len(table.labels)}: {used}{limits}")
        terminal.say(f"Accuracy on held-out images of the new task, among all {classes} classes: {accuracy:.2f}")
        terminal.say(f"The new model is in {Path(out)}")
    return description


def _config_for(kept: KeptModel, data: str | os.PathLike[str], overrides: Overrides) -> Config:
    stored = kept.description["config"]
    splitting = {key: stored["data"][key] for key in _SPLITTING}
    fresh = stored | {"device": "auto", "data": splitting | {"tasks": 1, "class_order": "sorted"}}
    config = overridden(fresh, {"data.source": data} | override_layer(overrides).values)
    before, now = kept.config().identity(through_task=1), config.identity(through_task=1)
    if fixed := [key for key in now if now[key] != before.get(key) and not key.startswith(_MAY_CHANGE)]:
        raise InputError(f"{fixed[0]} is part of the model, and cannot change now. Remove it.")
    if config.data.tasks != 1:
        raise InputError("`learn` adds one task at a time. Remove data.tasks, and call it once for each.")
    return config


def _appended(kept: KeptModel, new: Scenario, config: Config) -> Scenario:
    """The model's own tasks, without images, and then the new one."""
    (task,), known, texts = new.tasks, kept.class_names, kept.description["class_texts"]
    if kept.description["config"]["data"]["scenario"] == "domains":
        if differing := sorted(set(known) ^ set(new.class_names)):
            raise InputError(f"This model learns domains of the same classes, but they differ in {some(differing)}.")
        names, classes = known, range(len(known))
    elif repeated := [name for name in new.class_names if _alike(name) in set(map(_alike, known))]:
        raise InputError(f"The model knows {some(repeated)} already. {config.data.source} must hold new classes only.")
    elif len(new.class_names) == 1 and kept.description["trains"]:
        raise InputError(
            f"{config.data.source} has one class, and a task learns to tell classes apart: add two or more at once."
        )
    else:
        names, texts = known + new.class_names, texts + new.class_texts
        classes = range(len(known), len(names))
    numbers = np.array([*map(names.index, new.class_names), -1])
    tasks = [*kept.tasks, replace(task, index=len(kept.tasks), classes=classes)]
    return Scenario(new.table, tasks, numbers[new.labels], names, texts)


def _alike(name: str) -> str:
    """Letter case tells classes apart only where they are single letters."""
    return name.casefold().strip() if len(name) > 1 else name
