"""`perennial learn`: update an exported model with new classes, more images of known ones, or both."""

import os
from pathlib import Path
from typing import Any

from cl_core.data.findings import warnings_about
from cl_core.data.sources import open_source
from cl_core.data.text import printable
from cl_core.data.update import FEWEST_TO_CUT, build_update
from orchestration.config.layers import Overrides, override_layer
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.model.card import describe_update
from orchestration.model.class_names import name_warnings
from orchestration.model.exported import ExportedModel
from orchestration.model.extending import SPLITTING, config_for_new_task, data_settings_for, learn_update
from orchestration.model.updates import plan_update
from orchestration.storage.outputs import new_folder, unfinished_work


def learn(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    out: str | os.PathLike[str],
) -> dict[str, Any]:
    """Learn `data`, write the new model to `out`, and return its description."""
    exported = ExportedModel(model)
    config = config_for_new_task(exported, data, overrides)
    asks_for_a_cut = "data.test_share" in override_layer(overrides).values
    with Terminal() as terminal:
        with new_folder(out) as draft, ProgressBar() as bar:
            table = open_source(config.data, bar)
            settings = data_settings_for(table, config)
            new = build_update(table, settings, config.seed, 0 if asks_for_a_cut else FEWEST_TO_CUT)
            update = plan_update(exported, new)
            for warning in [*warnings_about(new), *name_warnings(new.class_names, exported.class_names)]:
                terminal.warn(printable(warning))
            description = learn_update(exported, update, config, draft, unfinished_work(draft), bar)
        record, classes = description["updates"][-1], len(update.names)
        used = ", ".join(f"{len(rows)} {split}" for split, rows in update.images.items())
        limits = "".join(f", data.{key}={getattr(settings, key)}" for key in settings.changed(*SPLITTING))
        terminal.say(f"Images used, of {len(table.labels)}: {used}{limits}")
        for line in describe_update(record):
            terminal.say(line)
        if not record["steps"]:
            terminal.say("The images were added to the class statistics. No weight was trained.")
        if (accuracy := record["test_accuracy"]) is None:
            terminal.say("No image was held out. `perennial evaluate` measures the model on others.")
        else:
            terminal.say(f"Accuracy on held-out images of the update, among all {classes} classes: {accuracy:.2f}")
        terminal.say(f"The new model is in {Path(out)}")
    return description
