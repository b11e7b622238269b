"""`perennial learn`: train an exported model on one more task."""

import os
from pathlib import Path
from typing import Any

from cl_core.data.scenario import build_scenario
from cl_core.data.sources import open_source
from orchestration.config.layers import Overrides
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.model.exported import ExportedModel
from orchestration.model.extending import SPLITTING, config_for_new_task, data_settings_for, learn_task
from orchestration.storage.outputs import new_folder


def learn(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    out: str | os.PathLike[str],
) -> dict[str, Any]:
    """Learn `data` as a further task, write the new model to `out`, and return its description."""
    exported = ExportedModel(model)
    config = config_for_new_task(exported, data, overrides)
    with new_folder(out) as draft, ProgressBar() as bar:
        table = open_source(config.data, bar)
        settings = data_settings_for(table, config)
        new = build_scenario(table, settings, config.seed)
        description = learn_task(exported, new, config, draft, bar)
    with Terminal() as terminal:
        accuracy, classes = description["tasks"][-1]["test_accuracy"], len(description["class_names"])
        used = ", ".join(f"{len(rows)} {split}" for split, rows in new.tasks[0].rows.items())
        limits = "".join(f", data.{key}={getattr(settings, key)}" for key in settings.changed(*SPLITTING))
        terminal.say(f"Images used, of {len(table.labels)}: {used}{limits}")
        terminal.say(f"Accuracy on held-out images of the new task, among all {classes} classes: {accuracy:.2f}")
        terminal.say(f"The new model is in {Path(out)}")
    return description
