"""Updates an exported model from the new images alone."""

import os
from typing import Any

import torch

from cl_core.errors import Diverged, InputError
from cl_core.training.memory import memory_explained
from cl_core.training.model import ContinualModel
from cl_core.training.sequence import Learner
from orchestration.config.layers import Overrides, override_layer
from orchestration.config.resolve import overridden
from orchestration.config.schema import Config
from orchestration.console.progress_bar import ProgressBar
from orchestration.devices import device_here, layout_here
from orchestration.errors import Interrupted, TrainingFailed
from orchestration.model.exported import ExportedModel
from orchestration.model.paths import without_paths
from orchestration.model.predictor import in_batches
from orchestration.model.resuming import UpdateListener, update_key
from orchestration.model.saving import recorded_update, write_successor
from orchestration.model.updates import Update
from orchestration.storage.folder import Folder

_MAY_CHANGE = ("data.", "train.", "images.augment", "images.crop_", "images.autoaugment_", "calibration.")
_HELD_OUT = 0.1


def config_for_new_task(exported: ExportedModel, data: str | os.PathLike[str], overrides: Overrides) -> Config:
    """The model's settings with the new data and the overrides, which may not change what the model is.

    No data setting carries over: they described the old data, and a cap or a share would leave new images out.
    """
    stored, own = exported.description["config"], exported.config()
    fresh = stored | {
        "device": "auto",
        "backbone": own.backbone.model_dump(),
        "data": {"tasks": 1, "class_order": "sorted"},
    }
    if exported.description["calibrated"] and not own.calibration.held_out:
        # With no image held out, classes that train would leave it unable to reject.
        fresh["calibration"] = stored["calibration"] | {"held_out": _HELD_OUT}
    given = override_layer(overrides).values
    config = overridden(fresh, {"data.source": data} | given)
    before, now = own.identity(through_task=1), config.identity(through_task=1)
    fixed = [key for key in now if now[key] != before.get(key) and not key.startswith(_MAY_CHANGE)]
    if fixed := fixed + [key for key in given if key == "data.white_level"]:
        raise InputError(f"{fixed[0]} is part of the model, and cannot change now. Remove it.")
    if config.data.tasks != 1:
        raise InputError("`learn` adds one task at a time. Remove data.tasks, and call it once for each.")
    return config


def learn_update(
    exported: ExportedModel,
    update: Update,
    config: Config,
    overrides: Overrides,
    out: Folder,
    unfinished: Folder,
    bar: ProgressBar,
) -> dict[str, Any]:
    """Write the updated model to `out`, and return its description. Checkpoints go into `unfinished`."""
    device = device_here(config.device)
    listener = UpdateListener(unfinished, update_key(exported, update, config), config.train.checkpoint_seconds, bar)
    planned, spare_cores = exported.description["planned_tasks"], layout_here(config.device).spare_cores
    learner = Learner(
        config,
        update.scenario,
        device,
        spare_cores=spare_cores,
        planned_tasks=planned,
        report=bar,
        trained_in=exported.trained_in(device),
    )
    exported.warn_of_other_precision(config, learner.model)
    if snapshot := listener.starting_point():
        learner.restore(snapshot)
    else:
        learner.restore(exported.snapshot)
        learner.model.insert_classes(update.first_new_row, len(update.added))
    try:
        with memory_explained(config), listener:
            if not update.is_task:
                learner.add_to_classifier(update.images["train"])
            elif not learner.run(listener):
                raise Interrupted("Stopped. The same command continues from here.")
    except Diverged as error:
        listener.discard()
        raise TrainingFailed(f"{error}. Nothing was written. A lower train.lr may help.") from None
    changes = _changes(exported, update, config, sum(learner.progress.steps), _accuracy(learner.model, update, bar))
    given = override_layer(overrides).values
    changes["updates"][-1]["overrides"] = without_paths({k: v for k, v in config.in_effect().items() if k in given})
    checked, right = learner.model.calibration.last_check
    changes["updates"][-1] |= {"checked_images": checked, "checked_accuracy": 100 * right / checked} if checked else {}
    changes["precision"] = learner.model.precision
    description = write_successor(out, learner.model, exported, changes)
    listener.discard()
    return description


@torch.no_grad()
def _accuracy(model: ContinualModel, update: Update, bar: ProgressBar) -> float | None:
    """On the update's test images, among all classes."""
    images, rows, correct = update.images["test"], torch.tensor(update.rows), 0
    for batch in in_batches(model, update.scenario, images, "Testing", bar):
        predicted = rows[model.scores(batch).cpu()[:, rows].argmax(1)]
        correct += int((predicted == batch.labels.cpu()).sum())
    return 100 * correct / len(images) if len(images) else None


def _changes(
    exported: ExportedModel, update: Update, config: Config, steps: int, accuracy: float | None
) -> dict[str, Any]:
    """What the update changes in the description. Of its settings only the precision stays, which its state is in."""
    stored, task, tested = exported.description["config"], update.scenario.tasks[-1], update.images["test"]
    test = {
        "test_accuracy": accuracy,
        "test_images": len(tested),
        "test_classes": len(set(update.scenario.labels[tested].tolist())),
        "repeated_images": update.repeated,
    }
    number = task.index if update.is_task else None
    changes = recorded_update(exported, added=update.added, updated=update.updated, task=number, steps=steps, **test)
    if update.is_task:
        classes = [task.classes.start, task.classes.stop]
        changes["tasks"].append({"name": task.name, "classes": classes, "test_accuracy": accuracy})
    return changes | {
        "config": stored | {"train": stored["train"] | {"precision": config.train.precision}},
        "preprocessing": exported.description["preprocessing"] | {"pixel_ranges": update.scenario.table.pixel_ranges},
        "class_names": update.names,
        "class_texts": update.texts,
        "class_rows": update.rows,
        "trains": exported.description["trains"] or bool(steps),
        "learned_images": update.learned_images,
    }
