"""Finds a model's files in a folder or a Hugging Face repository. Once they are cached, nothing is contacted."""

from collections.abc import Sequence
from pathlib import Path

from cl_core.errors import InputError


def find_file(repository: str, candidates: Sequence[str]) -> Path | None:
    """The first of the candidates that the folder or repository has."""
    if Path(repository).is_dir():
        return next((path for name in candidates if (path := Path(repository, name)).is_file()), None)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError, RemoteEntryNotFoundError

    for name in candidates:
        try:
            cached = try_to_load_from_cache(repository, name)
            if isinstance(cached, str):
                return Path(cached)
            if cached is None:  # anything else records that the repository has no such file
                return Path(hf_hub_download(repository, name))
        except RemoteEntryNotFoundError:
            continue
        except HFValidationError:
            raise InputError(f"The backbone {repository!r} is neither a file, a folder nor a repository.") from None
        except Exception as error:  # the hub's client passes on the errors of its HTTP library
            raise InputError(
                f"The backbone {repository!r} is not cached, and its {name} could not be downloaded "
                f"({type(error).__name__}). Check the name and the connection, or name a local copy in "
                "backbone.name or backbone.weights."
            ) from None
    return None
