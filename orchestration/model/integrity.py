"""A model's checksums, and reading its folder against them. It needs no PyTorch, so `export` answers at once."""

import hashlib
import json
from typing import Annotated, Any

from pydantic import Field

from orchestration.storage.documents import Damaged, Shape, read_document, read_file
from orchestration.storage.folder import Folder
from orchestration.storage.record import Versioned, require_known_format

DESCRIPTION, STATE, FLAVORS, CARD = "model.json", "state.safetensors", "MLmodel", "README.md"
REQUIREMENTS, ENVIRONMENT = "requirements.txt", "python_env.yaml"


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
    class_names: list[str]
    class_texts: list[str]
    trains: bool
    planned_tasks: int
    tasks: list[_Task]
    class_rows: list[int] = Field(default=[])
    updates: list[dict[str, Any]] = Field(default=[])
    standalone: _Standalone | None = None
    checksums: dict[str, str] = Field(default={})
    """Release 0.1.0 wrote none."""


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


def read_model(folder: Folder, remedy: str, names: tuple[str, ...] = ()) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Read a model's description, and the named files or all. Raises `Damaged` unless they are as they were written."""
    require_known_format(read_document(folder, DESCRIPTION, Versioned, remedy)["format"], str(folder))
    description = read_document(folder, DESCRIPTION, _Description, remedy)
    later = [name for name in (REQUIREMENTS, ENVIRONMENT) if name in description.get("checksums", ())]
    files = {name: read_file(folder, name, remedy) for name in names or (STATE, FLAVORS, CARD, *later)}
    for name, found in checksums(description, files).items() if "checksums" in description else ():
        if found != description["checksums"].get(name):
            edited = " If you edited it on purpose, remove its `checksums`." if name == DESCRIPTION else ""
            raise Damaged(folder / name, remedy + edited, "is damaged: it does not match its checksum")
    return description, files
