"""`perennial export`: copy a model into a folder of its own, perhaps with its backbone or as ONNX."""

import json
import os
from pathlib import Path
from typing import Any

from orchestration.cluster.file import ClusterChoice
from orchestration.commands.place import executor_for
from orchestration.console.terminal import Terminal
from orchestration.model.integrity import DESCRIPTION, FORMAT, LEARNING, find_model
from orchestration.model.paths import has_local_backbone
from orchestration.storage.folder import Folder
from orchestration.storage.outputs import AnyPath, new_folder
from orchestration.storage.store import Location


def export(
    name: AnyPath,
    folder: AnyPath,
    *,
    standalone: bool = False,
    onnx: bool = False,
    with_learning: bool = False,
    storage: Location = None,
    cluster: ClusterChoice = None,
) -> Path:
    """Copy a model into a new folder. `standalone` adds the backbone, and `onnx` adds `model.onnx`.

    `name` is a finished run, a sweep's trial as `SWEEP/TRIAL`, a sweep, which gives its chosen values' first seed, or
    else the folder of an exported model. `standalone` and `onnx` leave out what only updates need, unless asked for
    `with_learning`.
    """
    keeps_learning = with_learning or not (standalone or onnx)
    with new_folder(folder) as draft:
        place, path = executor_for(storage, cluster), Path(os.path.expanduser(name))  # noqa: PTH111 (pathlib raises)
        if os.access(path / DESCRIPTION, os.F_OK) and all(row["name"] != name for row in place.status(None)):
            find_model(path, for_update=with_learning)
            description = _write_again(path, draft, standalone, onnx, keeps_learning)
        else:
            files = place.model_files(str(name))
            description = json.loads(files[DESCRIPTION])
            while files:
                file, content = files.popitem()
                if file != LEARNING or keeps_learning:
                    draft.write(file, content)
            if standalone or onnx or description["format"] < FORMAT or has_local_backbone(description):
                description = _write_again(Path(draft.path), draft, standalone, onnx, keeps_learning)
        can_learn = draft.has(LEARNING)
    with Terminal() as terminal:
        included = ", with its backbone" if description.get("standalone") else ""
        terminal.say(f"Exported to {folder}{included}. Its README.md says what it knows and how to use it.")
        if can_learn:
            terminal.say(f"Only updates need its {LEARNING}. Leave that out when you pass the model on.")
        else:
            terminal.say(f"It predicts, but has no {LEARNING} and so takes no update.")
    return Path(folder)


def _write_again(source: Path, draft: Folder, standalone: bool, onnx: bool, with_learning: bool) -> dict[str, Any]:
    # Here, since a plain export needs no PyTorch.
    from orchestration.model.exported import ExportedModel
    from orchestration.model.onnx_export import write_onnx
    from orchestration.model.saving import write_copy

    description = write_copy(draft, ExportedModel(source), standalone=standalone, with_learning=with_learning)
    if onnx:
        write_onnx(ExportedModel(draft.path), Path(draft.path))
    return description
