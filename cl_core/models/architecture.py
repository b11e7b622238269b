"""What a backbone's name and config files say, in terms common to timm, transformers and open_clip."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cl_core.data.settings import Channels
from cl_core.errors import InputError
from cl_core.models.backbone import Backbone
from cl_core.models.hub import find_file

NORMALIZATION, POOLING = "pixel normalization", "pooling"


class Architecture(ABC):
    """Creating one refuses a model that cannot be a backbone, and reads no weights."""

    repository: str | None
    """The folder or Hugging Face repository with the pretrained weights."""
    weight_files: Sequence[str] = ("model.safetensors", "pytorch_model.bin")
    registry_name: str | None = None
    """The name under which its library builds it. None if `config_files` in the `repository` describe it."""
    config_files: Sequence[str] = ("config.json",)
    weights_hint = "Name a file in backbone.weights."

    @abstractmethod
    def build(self, weights: Path | None, image_size: int) -> Backbone:
        """Create the backbone with these weights, or random ones."""

    def find_weights(self, name: str, weights: str) -> Path | None:
        """The file that `backbone.weights` means, downloaded if need be. None stands for random weights."""
        if weights == "random":
            return None
        if weights != "pretrained":
            if not Path(weights).is_file():
                raise InputError(f"backbone.weights is {weights!r}, which is not `pretrained`, `random` or a file.")
            return Path(weights)
        if not (self.repository and (file := find_file(self.repository, self.weight_files))):
            files = " or ".join(self.weight_files)
            raise InputError(f"backbone.name is {name!r}, for which there is no {files}. {self.weights_hint}")
        return file

    def particulars(self, weights: Path | None) -> dict[str, Any]:
        """What else decides the features, where the first release ignored it. Each key names itself in a message.

        They enter the fingerprint. A backbone that was always read rightly must have none, so that its runs resume.
        """
        return {}


def whole_patches(image_size: int, patch_size: int) -> int:
    """Round the side of an image up to a multiple of the patch size."""
    return -(-image_size // patch_size) * patch_size


def normalization(mean: Any, std: Any) -> tuple[Channels, Channels]:
    """The mean and standard deviation per RGB channel. A config may give one number for all three."""
    listed = [list(values) if isinstance(values, list | tuple) else [values] for values in (mean, std)]
    means, stds = (tuple(values * 3 if len(values) == 1 else values) for values in listed)
    finite = all(isinstance(value, int | float) and math.isfinite(value) for value in means + stds)
    if not (finite and len(means) == len(stds) == 3 and all(stds)):
        raise ValueError(f"its mean {mean} and std {std} must each be one number or three, and no std may be 0")
    return means, stds


@contextmanager
def refusing(subject: str) -> Iterator[None]:
    """Turn any failure into an `InputError`. A wrong or damaged file fails in many ways, all inside the libraries."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        detail = f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:400]
        raise InputError(f"{subject}: {detail or type(error).__name__}") from None
