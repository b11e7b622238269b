"""Finds a model's files in a folder or a Hugging Face repository. Once they are cached, nothing is contacted."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cl_core.errors import InputError


class HubUnreachable(InputError):
    """A file is not cached, and the hub gave no answer about it."""


def find_file(repository: str, candidates: Sequence[str]) -> Path | None:
    """The first of the candidates that is in the folder or the cache, or else in the repository `OWNER/NAME[@REV]`."""
    if Path(repository).is_dir():
        return next((path for name in candidates if (path := Path(repository, name)).is_file()), None)
    from huggingface_hub import errors, try_to_load_from_cache

    name, _, revision = repository.partition("@")
    try:
        cached = {file: try_to_load_from_cache(name, file, revision=revision or None) for file in candidates}
    except errors.HFValidationError:
        raise InputError(f"The backbone {repository!r} is neither a file, a folder nor a repository.") from None
    if found := [path for path in cached.values() if isinstance(path, str)]:
        return Path(found[0])
    unknown = [file for file, entry in cached.items() if entry is None]  # the others are recorded as absent
    return next(filter(None, (_download(name, revision or None, file) for file in unknown)), None)


def origin_of(file: Path) -> dict[str, str] | None:
    """The repository, revision and name of a file in the hub's cache, which its path there tells."""
    if found := re.search(r"/models--([^/]+)/snapshots/([0-9a-f]{40})/(.+)", file.as_posix()):
        return {"repository": found[1].replace("--", "/"), "revision": found[2], "file": found[3]}
    return None


def read_config(repository: str, file: str) -> dict[str, Any]:
    """The JSON object in a file of the folder or repository. It is empty if there is no such file."""
    if not (path := find_file(repository, [file])):
        return {}
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} must hold a JSON object, as the model's library writes it.")
    return config


def _download(repository: str, revision: str | None, file: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.GatedRepoError:
        raise InputError(
            f"The backbone {repository!r} is gated. Accept its licence at https://huggingface.co/{repository}, then "
            "set HF_TOKEN to a token of that account, on every machine that trains."
        ) from None
    except errors.RepositoryNotFoundError:
        raise InputError(
            f"The backbone {repository!r} is no folder here and no public repository on Hugging Face. Check the name. "
            "If the repository is private, set HF_TOKEN."
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"The backbone {repository!r} has no revision {revision!r}.") from None
    except Exception as error:  # the hub's client passes on the errors of its HTTP library
        raise HubUnreachable(
            f"The backbone {repository!r} is not cached, and its {file} could not be downloaded "
            f"({type(error).__name__}). Check the name and the connection, or name a local copy in "
            "backbone.name or backbone.weights."
        ) from None
