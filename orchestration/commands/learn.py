"""`perennial learn`: update an exported model with new classes, more images of known ones, or both."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from cl_core.data.sources import open_for_model, require_source
from cl_core.data.text import counted, printable, some
from orchestration.config.layers import Overrides, override_layer
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.model.card import describe_update
from orchestration.model.class_names import name_warnings
from orchestration.model.gate import Check, Gate
from orchestration.model.integrity import find_model
from orchestration.storage.outputs import AnyPath, new_folder, unfinished_work

if TYPE_CHECKING:
    from orchestration.model.updates import Update


def learn(
    model: AnyPath,
    data: AnyPath,
    overrides: Overrides = (),
    *,
    out: AnyPath,
    check: AnyPath | None = None,
    margin: float | None = None,
    class_margin: float | None = None,
) -> dict[str, Any]:
    """Learn the images of `data` that are new to the model, write it to `out`, and return its description."""
    find_model(model, for_update=True)
    require_source(str(data))
    given, checked = override_layer(overrides).values, Check.of(check, margin, class_margin)
    with Terminal() as terminal:
        with new_folder(out, apart_from=[model]) as draft, ProgressBar() as bar:
            # After those checks, since PyTorch takes seconds.
            from cl_core.data.findings import warnings_about
            from cl_core.data.update import build_update
            from orchestration.model.exported import ExportedModel
            from orchestration.model.extending import config_for_new_task, learn_update
            from orchestration.model.saving import write_copy
            from orchestration.model.updates import plan_update

            exported = ExportedModel(model, for_update=True)
            config = config_for_new_task(exported, data, overrides)
            table = open_for_model(config.data, exported.pixel_ranges, bar)
            cut = "data.test_share" in given or "data.split_seed" in given
            new = build_update(table, config.data, config.seed, cut=cut)
            update = plan_update(exported, new)
            for warning in [*warnings_about(new), *name_warnings(new.class_names, exported.class_names)]:
                terminal.warn(printable(warning))
            gate = checked and Gate(checked, model, config, update.names, update.learned_images)
            if is_news := bool(update.added or update.updated):
                description = learn_update(exported, update, config, overrides, draft, unfinished_work(draft), bar)
            else:
                description = write_copy(draft, exported, standalone=False, with_learning=True)
        if is_news:
            _show_images(terminal, update)
            _show_result(terminal, description["updates"][-1], len(update.names))
            terminal.say(f"The new model is in {Path(out)}")
        else:
            images = counted(update.learned_before, "image")
            terminal.say(f"Nothing changed: the model has already learned these {images}.")
            terminal.say(f"{Path(out)} is a copy of it.")
        if gate:
            gate.judge(out, terminal)
    return description


def _show_images(terminal: Terminal, update: "Update") -> None:
    table = update.scenario.table
    used = ", ".join(f"{len(rows)} {split}" for split, rows in update.images.items() if len(rows))
    terminal.say(f"Images used, of {len(table.labels)}: {used}")
    if update.learned_before:
        terminal.say(f"Passed over {counted(update.learned_before, 'image')} that the model has already learned.")
    if update.repeated:
        terminal.say(f"Left {counted(update.repeated, 'training image')} out of the test split.")
    if update.relabelled:
        files = printable(some([table.images.where(row) for row in update.relabelled], 3))
        terminal.say(
            f"Learned {counted(len(update.relabelled), 'image')} under a new label: {files}. To take them out of their "
            "earlier class, use `perennial train --from`, or remove that class and learn it again."
        )


def _show_result(terminal: Terminal, record: dict[str, Any], classes: int) -> None:
    for line in describe_update(record):
        terminal.say(line)
    if not record["steps"]:
        terminal.say("The images were added to the class statistics. No weight was trained.")
    if record["test_accuracy"] is not None:
        tested = f"{counted(record['test_images'], 'test image')} of {counted(record['test_classes'], 'class')}"
        terminal.say(f"Accuracy on the update's {tested}, choosing among all {classes}: {record['test_accuracy']:.2f}")
    elif checked := record.get("checked_images"):
        terminal.say(
            f"Accuracy on {counted(checked, 'image')} of the update, scored by a classifier without them and choosing "
            f"among all {classes} classes: {record['checked_accuracy']:.2f}"
        )
    if record["test_classes"] < classes:
        untested = counted(classes - record["test_classes"], "class")
        terminal.say(f"No test image covers {untested}. `perennial evaluate --against` measures what changed.")
