"""A model's checksums, and reading its folder against them. It needs no PyTorch, so `export` answers at once."""

import hashlib
import json
import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from cl_core.errors import InputError
from orchestration.storage import upgrade
from orchestration.storage.documents import Damaged, Shape, read_document, read_file
from orchestration.storage.folder import Folder
from orchestration.storage.record import Versioned

DESCRIPTION, STATE, FLAVORS, CARD = "model.json", "state.safetensors", "MLmodel", "README.md"
REQUIREMENTS, ENVIRONMENT = "requirements.txt", "python_env.yaml"
LEARNING = "learning.safetensors"
"""What only updates need. It can tell which images the model learned, so a model is shipped without it."""
FORMAT = 2
REMEDY = "Copy or export the model again."


class _Task(Shape):
    name: str | None
    classes: Annotated[list[int], Field(min_length=2, max_length=2)]


class _Settings(Shape):
    data: dict[str, Any]
    method: dict[str, Any]
    backbone: dict[str, Any]


class _Standalone(Shape):
    name: str | None
    weights: str | None
    files: list[str]


class _Description(Shape):
    config: _Settings
    backbone_fingerprint: str
    preprocessing: dict[str, Any]
    class_names: list[str]
    class_texts: list[str]
    trains: bool
    planned_tasks: int
    tasks: Annotated[list[_Task], Field(min_length=1)]
    class_rows: list[int] = Field(default=[])
    updates: list[dict[str, Any]] = Field(default=[])
    standalone: _Standalone | None = None
    checksums: dict[str, str] = Field(default={})
    """Users remove them after an edit."""


def checksums(description: dict[str, Any], files: dict[str, bytes]) -> dict[str, str]:
    """The SHA-256 of each file, and of the description.

    The places of the backbone, the method and the data are left out, so that they can be corrected by hand.
    """
    fixed = json.loads(json.dumps(description), parse_int=float)  # an editor may write 3.0 as 3
    config = fixed["config"]
    for group, key in [
        (fixed, "checksums"),
        (config["backbone"], "name"),
        (config["backbone"], "weights"),
        (config["data"], "source"),
        *([(config["method"], "name")] if ":" in str(config["method"].get("name")) else []),
    ]:
        group.pop(key, None)
    contents = files | {DESCRIPTION: json.dumps(fixed, sort_keys=True).encode()}
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}


def find_model(path: str | os.PathLike[str], *, for_update: bool = False) -> tuple[Folder, dict[str, Any]]:
    """The folder and description of the model that a user names. No tensor is read."""
    try:
        folder = Folder(str(Path(path).expanduser().resolve()))
        if not (folder.has(DESCRIPTION) or folder.has(STATE)):
            raise InputError(f"{path} is not a model: it has no {DESCRIPTION}. `perennial export` writes one.")
        description, _ = read_model(folder, REMEDY, ())
    except (OSError, RuntimeError, UnicodeError) as error:
        raise InputError(f"The model in {path} cannot be read: {error}") from None
    if for_update and LEARNING in tensor_files(description) and not folder.has(LEARNING):
        raise InputError(
            f"{path} can predict but not be changed, because it has no {LEARNING}. MLflow, --onnx and --standalone "
            "leave that file out. Use the model that it came from, or export that again with --with-learning."
        )
    return folder, upgrade.model_description(description)


def tensor_files(description: dict[str, Any]) -> tuple[str, ...]:
    return (STATE,) if upgrade.has_one_tensor_file(description) else (STATE, LEARNING)


def read_model(
    folder: Folder, remedy: str, names: tuple[str, ...] | None = None
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Read a model's description, and the named files or all. Raises `Damaged` unless they are as they were written."""
    if (found := read_document(folder, DESCRIPTION, Versioned, remedy)["format"]) not in (1, FORMAT):
        raise InputError(f"{folder} has format {found}, and this release reads up to {FORMAT}. Upgrade Perennial.")
    description = read_document(folder, DESCRIPTION, _Description, remedy)
    if problem := _problem_with_names(description):
        advice = "Undo the edit, and use `perennial rename-classes` or `perennial remove-classes`."
        raise Damaged(folder / DESCRIPTION, f"{advice} Or: {remedy}", problem)
    if names is None:
        later = [name for name in (REQUIREMENTS, ENVIRONMENT) if name in description.get("checksums", ())]
        names = (*tensor_files(description), FLAVORS, CARD, *later)
    if "checksums" not in description:
        return description, {name: read_file(folder, name, remedy) for name in names}
    files = {name: folder.read(name) if folder.has(name) else b"" for name in names}  # parsing them would copy them
    for name, checksum in checksums(description, files).items():
        if checksum != description["checksums"].get(name):
            read_file(folder, name, remedy)  # it names a plainer cause, if there is one
            edited = " If you edited it on purpose, remove its `checksums`." if name == DESCRIPTION else ""
            raise Damaged(folder / name, remedy + edited, "is damaged: it does not match its checksum")
    return description, files


def _problem_with_names(description: dict[str, Any]) -> str | None:
    """A name belongs to a class by its position, so the list cannot lose or gain one."""
    names = description["class_names"]
    classes = len(set(description.get("class_rows", ()))) or description["tasks"][-1]["classes"][1]
    for key in ("class_names", "class_texts"):
        if len(description[key]) != classes:
            return f"has {len(description[key])} `{key}` for {classes} classes"
    if empty := [number for number, name in enumerate(names, start=1) if not name.strip()]:
        return f"has an empty name at position {empty[0]} of `class_names`"
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        return f"has {twice[0]!r} twice in `class_names`"
    return None
