"""`perennial report MODEL --data DATA`: a page on a model's errors, and on the labels that look wrong."""

import os
from pathlib import Path

from cl_core.data.sources import open_for_model, require_source
from cl_core.data.splitting import training_on_validation
from cl_core.data.text import counted, printable
from cl_core.errors import InputError
from orchestration.config.layers import Overrides
from orchestration.config.reading import reading_settings
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.model.class_names import name_warnings
from orchestration.model.integrity import find_model
from orchestration.reporting.files import CLASSES, CONFUSIONS, SUSPECTS, replace_report, require_only_generated
from orchestration.storage.folder import Folder
from orchestration.storage.record import REPORT_PAGE


def report_on_model(model: str, data: str, overrides: Overrides, out: Folder, terminal: Terminal) -> None:
    folder, _ = find_model(model)
    require_source(data)
    settings, values = reading_settings(data, overrides, "a report")
    _require_free(out, {"model": folder.path, "data": os.path.realpath(os.path.expanduser(data))})  # noqa: PTH111
    # After those checks, since PyTorch takes seconds.
    from orchestration.model.predictor import Predictor
    from orchestration.reporting.examination import examine
    from orchestration.reporting.model_page import headline, model_report

    predictor = Predictor(model, values)
    with ProgressBar() as bar:
        table = open_for_model(settings, predictor.pixel_ranges, bar)
        examination = examine(predictor, table, settings, bar)
    warnings = list(training_on_validation(table).notes)  # their labels are checked too
    warnings += [f"skipped {counted(len(table.unreadable), 'unreadable image')}."] if table.unreadable else []
    warnings += name_warnings(list(table.class_names), predictor.class_names)
    title = f"{Path(folder.path).name} on {Path(data).absolute().name}"
    replace_report(out, model_report(title, examination, [*examination.notes, *warnings]))
    for warning in warnings:
        terminal.warn(printable(warning))
    for line in [*examination.notes, *map(headline, examination.measured)]:
        terminal.say(printable(line))
    terminal.say(f"{counted(len(examination.suspects()), 'suspected label')}, the likeliest first: {out / SUSPECTS}")


def _require_free(out: Folder, inputs: dict[str, str]) -> None:
    target = Path(out.path)
    for kind, path in inputs.items():
        if Path(path).is_dir() and target.is_relative_to(path):
            raise InputError(f"{out} is within the {kind}'s folder, which a report never changes. Name another --out.")
    existing = next(folder for folder in (target, *target.parents) if folder.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"The report cannot be written to {out}: {existing} is no folder that you can write to.")
    require_only_generated(out, dict.fromkeys((REPORT_PAGE, SUSPECTS, CLASSES, CONFUSIONS), b""))
