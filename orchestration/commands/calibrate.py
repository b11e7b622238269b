"""`perennial calibrate`: set a model's probabilities and the thresholds of `--reject` from the user's own camera."""

from pathlib import Path
from typing import Any

from cl_core.data.sources import open_for_model, require_source
from cl_core.data.text import counted, printable
from cl_core.data.update import build_evaluation
from cl_core.errors import InputError
from orchestration.config.layers import Overrides
from orchestration.config.reading import reading_settings
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.model.card import why_uncalibrated
from orchestration.model.class_names import name_warnings
from orchestration.model.integrity import find_model
from orchestration.storage.outputs import AnyPath, new_folder


def calibrate(model: AnyPath, data: AnyPath, overrides: Overrides = (), *, out: AnyPath) -> dict[str, Any]:
    """Calibrate on the test split of `data` or, if it has none, on all its images. No label changes."""
    stored = find_model(model, for_update=True)[1]
    if stored["config"]["classifier"] == "own":
        raise InputError(f"{model} cannot be calibrated: {why_uncalibrated(stored)}.")
    require_source(str(data))
    settings, others = reading_settings(data, overrides, "calibration")
    with Terminal() as terminal:
        with new_folder(out, apart_from=[model, data]) as draft, ProgressBar() as bar:
            # After those checks, since PyTorch takes seconds.
            from orchestration.model.calibrating import write_calibrated
            from orchestration.model.exported import ExportedModel

            exported = ExportedModel(model, for_update=True)
            scenario = build_evaluation(table := open_for_model(settings, exported.pixel_ranges, bar), settings)
            for warning in [*table.notes, *name_warnings(scenario.class_names, exported.class_names)]:
                terminal.warn(printable(warning))
            description = write_calibrated(draft, exported, scenario, others, bar)
        record, classes = description["updates"][-1], len(exported.class_names)
        used, offered = record["calibrated_on"], len(scenario.tasks[0].rows["test"])
        if 2 * record["calibrated_classes"] < classes:
            terminal.warn(
                f"only {record['calibrated_classes']} of {classes} classes had images, and they stand for all."
            )
        terminal.say(f"Calibrated on {counted(used, 'image')}, of {len(table.labels):,} in {data}.")
        if used < offered:
            terminal.say(f"Left out {offered - used:,} that are copies, were learned, or are of an unknown class.")
        terminal.say(f"It gives the same labels as before. The new model is in {Path(out)}")
    return description
