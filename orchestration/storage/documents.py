"""Reads stored files, and names the one that is damaged."""

from collections.abc import Callable
from typing import Any

import safetensors
from pydantic import BaseModel, ConfigDict

from cl_core.errors import InputError
from orchestration.storage.folder import Folder

REBUILD = "`perennial resume` rebuilds it."


class Damaged(InputError):
    """A stored file is missing, or is not as it was written."""

    def __init__(self, file: Folder, remedy: str, problem: str = "is damaged") -> None:
        super().__init__(f"{file} {problem}. {remedy}")
        self.file, self.remedy, self.problem = file, remedy, problem

    def __reduce__(self) -> tuple[type, tuple[Folder, str, str]]:
        """Ray pickles the errors of its workers."""
        return type(self), (self.file, self.remedy, self.problem)


class Shape(BaseModel):
    """The fields of a JSON file that its readers rely on. The file may have more."""

    model_config = ConfigDict(strict=True)


def read_document(folder: Folder, name: str, shape: type[BaseModel], remedy: str = REBUILD) -> Any:
    """Read a JSON file that must exist and have this shape."""
    try:
        shape.model_validate(document := folder.read_json(name))
    except ValueError:
        raise Damaged(folder / name, remedy, "is damaged" if folder.has(name) else "is missing") from None
    return document


def read_file(folder: Folder, name: str, remedy: str = REBUILD) -> bytes:
    """Read a file that must exist and not be empty. A safetensors file must also be complete."""
    try:
        content = folder.read(name)
        if name.endswith(".safetensors"):
            safetensors.deserialize(content)
    except (FileNotFoundError, NotADirectoryError):
        raise Damaged(folder / name, remedy, "is missing") from None
    except safetensors.SafetensorError:
        raise Damaged(folder / name, remedy) from None
    if not content:
        raise Damaged(folder / name, remedy, "is empty")
    return content


def damage_in(read: Callable[..., object], *arguments: Any) -> Damaged | None:
    """What a reader finds damaged, if anything."""
    try:
        read(*arguments)
    except Damaged as damage:
        return damage
    return None
