"""`perennial export`: copy a model into a folder of its own, perhaps with its backbone or as ONNX."""

from pathlib import Path

from orchestration.cluster.file import ClusterChoice
from orchestration.cluster.remote import executor_for
from orchestration.console.terminal import Terminal
from orchestration.model.integrity import DESCRIPTION
from orchestration.storage.folder import Folder
from orchestration.storage.outputs import AnyPath, new_folder
from orchestration.storage.store import Location


def export(
    name: AnyPath,
    folder: AnyPath,
    *,
    standalone: bool = False,
    onnx: bool = False,
    storage: Location = None,
    cluster: ClusterChoice = None,
) -> Path:
    """Copy a model into a new folder. `standalone` adds the backbone, and `onnx` adds `model.onnx`.

    `name` is a finished run, a sweep's trial as `SWEEP/TRIAL`, a sweep, which gives its chosen values' first seed, or
    else the folder of an exported model.
    """
    with new_folder(folder) as draft:
        place, path = executor_for(storage, cluster), Path(name).expanduser()
        if (path / DESCRIPTION).is_file() and all(row["name"] != name for row in place.status(None)):
            _write_again(path, draft, standalone, onnx)
        else:
            for file, content in place.model_files(str(name)).items():
                draft.write(file, content)
            if standalone or onnx:
                _write_again(Path(draft.path), draft, standalone, onnx)
    with Terminal() as terminal:
        terminal.say(f"Exported to {folder}. Its README.md says what it knows and how to use it.")
    return Path(folder)


def _write_again(source: Path, draft: Folder, standalone: bool, onnx: bool) -> None:
    # Here, since a plain export needs no PyTorch.
    from orchestration.model.exported import ExportedModel
    from orchestration.model.onnx_export import write_onnx
    from orchestration.model.saving import write_successor

    exported = ExportedModel(source)
    write_successor(draft, exported.as_stored(), exported, {}, standalone=standalone)
    if onnx:
        write_onnx(exported, Path(draft.path))
