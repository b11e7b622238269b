"""`perennial export`: copy a model into a folder of its own, perhaps with its backbone or as ONNX."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cl_core.data.sources import require_source
from cl_core.data.text import counted
from cl_core.errors import InputError
from orchestration.cluster.file import ClusterChoice
from orchestration.commands.place import executor_for
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.model.integrity import DESCRIPTION, FORMAT, LEARNING, find_model
from orchestration.model.paths import has_local_backbone
from orchestration.storage.folder import Folder
from orchestration.storage.outputs import AnyPath, new_folder
from orchestration.storage.store import Location

if TYPE_CHECKING:
    from orchestration.model.onnx_agreement import Agreement

_TOLERATED_POINTS = 1


def export(
    name: AnyPath,
    folder: AnyPath,
    *,
    standalone: bool = False,
    onnx: bool = False,
    int8: bool = False,
    data: AnyPath | None = None,
    with_learning: bool = False,
    storage: Location = None,
    cluster: ClusterChoice = None,
) -> Path:
    """Copy a model into a new folder. `standalone` adds the backbone, and `onnx` adds `model.onnx` and `predict.py`.

    `name` is a finished run, a sweep's trial as `SWEEP/TRIAL`, a sweep, which gives its chosen values' first seed, or
    else the folder of an exported model. `standalone` and `onnx` leave out what only updates need, unless asked for
    `with_learning`. `int8` quantises `model.onnx`, and measures what that costs on the labelled images of `data`.
    """
    _check_int8(onnx, int8, data)
    agreement = None
    keeps_learning = with_learning or not (standalone or onnx)
    with new_folder(folder) as draft:
        place, path = executor_for(storage, cluster), Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises)
        if os.access(path / DESCRIPTION, os.F_OK) and all(row["name"] != name for row in place.status(None)):
            find_model(path, for_update=with_learning)
            description, agreement = _write_again(path, draft, standalone, onnx, keeps_learning, data)
        else:
            files = place.model_files(str(name))
            description = json.loads(files[DESCRIPTION])
            while files:
                file, content = files.popitem()
                if file != LEARNING or keeps_learning or int8:  # int8 is measured without the learned images
                    draft.write(file, content)
            if standalone or onnx or description["format"] < FORMAT or has_local_backbone(description):
                description, agreement = _write_again(Path(draft.path), draft, standalone, onnx, keeps_learning, data)
        can_learn = draft.has(LEARNING)
    with Terminal() as terminal:
        included = ", with its backbone" if description.get("standalone") else ""
        terminal.say(f"Exported to {folder}{included}. Its README.md says what it knows and how to use it.")
        if onnx:
            terminal.say(f"With only onnxruntime, NumPy and Pillow: python {Path(folder, 'predict.py')} IMAGES...")
        if can_learn:
            terminal.say(f"Only updates need its {LEARNING}. Leave that out when you pass the model on.")
        else:
            terminal.say(f"It predicts, but has no {LEARNING} and so takes no update.")
        if agreement:
            _show_agreement(terminal, agreement)
    return Path(folder)


def _check_int8(onnx: bool, int8: bool, data: AnyPath | None) -> None:
    if int8 and not (onnx and data is not None):
        raise InputError(
            "--int8 quantises model.onnx and measures what that costs, so it needs --onnx and --data DATA: "
            "labelled images, best ones that the model has not learned."
        )
    if data is not None:
        if not int8:
            raise InputError("--data would be ignored, because only --int8 is measured on images. Remove it.")
        require_source(os.fspath(data))


def _show_agreement(terminal: Terminal, agreement: "Agreement") -> None:
    """Shown in Python too, where nothing else tells the figures."""
    (before, after), images = agreement.accuracies, agreement.images
    terminal.progress(
        f"int8 gives float32's label to {agreement.same_label:.2f}% of {counted(len(images.rows), 'image')}, and is "
        f"{agreement.speed_up:.2f} times as fast on one core here. Accuracy: {after:.2f}, and {before:.2f} in float32."
    )
    if skipped := images.scenario.table.unreadable:
        terminal.warn(f"skipped {counted(len(skipped), 'unreadable image')}.")
    if images.are_learned:
        terminal.warn("the model has learned all of these images, so expect less agreement on new ones.")
    if before - after > _TOLERATED_POINTS:
        terminal.warn(f"int8 loses {before - after:.2f} points here. Export without --int8 to keep them.")


def _write_again(
    source: Path, draft: Folder, standalone: bool, onnx: bool, with_learning: bool, int8_data: AnyPath | None
) -> tuple[dict[str, Any], "Agreement | None"]:
    # Here, since a plain export needs no PyTorch.
    from orchestration.model.exported import ExportedModel
    from orchestration.model.saving import write_copy

    exported = ExportedModel(source)
    if not onnx:
        return write_copy(draft, exported, standalone=standalone, with_learning=with_learning), None
    from orchestration.model.onnx_agreement import CheckImages
    from orchestration.model.onnx_export import write_onnx

    with ProgressBar() as bar:
        images = None if int8_data is None else CheckImages.choose(exported, os.fspath(int8_data), bar)
        description = write_copy(draft, exported, standalone=standalone, with_learning=with_learning)
        return description, write_onnx(ExportedModel(draft.path), Path(draft.path), images, bar)
