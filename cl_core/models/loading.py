"""Builds, checks and fingerprints the backbone that the settings name."""

import hashlib
import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cl_core.errors import InputError
from cl_core.models import clip, transformers_format
from cl_core.models.architecture import NORMALIZATION, POOLING, Architecture, refusing
from cl_core.models.backbone import Backbone
from cl_core.models.hub import find_file, origin_of, read_config
from cl_core.models.settings import FOLDER_PREFIX, BackboneSettings
from cl_core.precision import keep_tf32_out_of_convolutions
from cl_core.seeding import seeded

_HUB_PREFIXES = ("hf-hub:", "hf_hub:")


def load_backbone(settings: BackboneSettings) -> Backbone:
    keep_tf32_out_of_convolutions()
    located = _locate(settings)
    with located.refusing_weights(), seeded("backbone"):
        backbone = located.architecture.build(located.weights, settings.image_size)
    if settings.pooling == "class-token":
        backbone.pooling = None
    backbone.pretrained_at = lambda side: load_backbone(settings.model_copy(update={"image_size": side}))
    return backbone


def check_backbone(settings: BackboneSettings) -> None:
    """Refuse a backbone as `load_backbone` would, but download no weights. Local weights are loaded."""
    name, weights = _name_and_weights(settings)
    repository = _architecture(name, weights).repository
    is_remote = weights == "pretrained" and repository and not Path(repository).is_dir()
    if not is_remote and weights != "random":
        load_backbone(settings)


def backbone_fingerprint(settings: BackboneSettings) -> str:
    """Identifies the features: the SHA-256 of the weights file, hashed again with any `Architecture.particulars`."""
    return _fingerprint(*_identity(settings))


def backbone_origin(settings: BackboneSettings) -> dict[str, str] | None:
    """The `repository`, `revision` and `file` of weights from Hugging Face. None for local or random ones."""
    weights = _locate(settings).weights
    return origin_of(weights) if weights else None


def backbone_change(settings: BackboneSettings, recorded: str, *, normalizes: bool = True) -> str | None:
    """How the features differ from those with the `recorded` fingerprint, or None if they do not.

    The text follows "was trained on". `normalizes` says whether the backbone's own mean and std are applied.
    """
    digest, particulars = _identity(settings)
    in_use = {name: value for name, value in particulars.items() if normalizes or name != NORMALIZATION}
    if recorded in (_fingerprint(digest, particulars), _fingerprint(digest, in_use)):
        return None
    if recorded != digest:
        return f"other weights of {settings.name}"
    return f"features of {settings.name} that an earlier version computed without its {' and its '.join(in_use)}"


@dataclass(frozen=True)
class BackboneFiles:
    registry_name: str | None
    """None if a folder with the `configs` serves as its name."""
    configs: list[Path]
    weights: Path | None
    """None for random weights."""


def backbone_files(settings: BackboneSettings) -> BackboneFiles:
    """All that is needed to build the backbone elsewhere."""
    located = _locate(settings)
    architecture = located.architecture
    names = () if architecture.registry_name else architecture.config_files
    configs = [file for name in names if (file := find_file(str(architecture.repository), [name]))]
    return BackboneFiles(architecture.registry_name, configs, located.weights)


@dataclass(frozen=True)
class _Located:
    name: str
    architecture: Architecture
    weights: Path | None

    def refusing_weights(self) -> AbstractContextManager[None]:
        if self.weights is None:
            return refusing(f"The backbone {self.name} cannot be built")
        return refusing(f"{self.weights} does not load as weights of {self.name}")


def _identity(settings: BackboneSettings) -> tuple[str, dict[str, Any]]:
    located = _locate(settings)
    with located.refusing_weights():
        particulars = located.architecture.particulars(located.weights)
        if settings.pooling == "class-token":
            particulars.pop(POOLING, None)
        if located.weights is None:
            return "random", particulars
        with located.weights.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest(), particulars


def _fingerprint(digest: str, particulars: dict[str, Any]) -> str:
    if not particulars:
        return digest
    return hashlib.sha256(json.dumps([digest, particulars], sort_keys=True).encode()).hexdigest()


def _locate(settings: BackboneSettings) -> _Located:
    name, weights = _name_and_weights(settings)
    architecture = _architecture(name, weights)
    return _Located(settings.name, architecture, architecture.find_weights(settings.name, weights))


def _name_and_weights(settings: BackboneSettings) -> tuple[str, str]:
    """The two settings, with a name that is a weights file split into its folder and itself."""
    name, weights = settings.name.removeprefix(FOLDER_PREFIX), settings.weights
    if name != settings.name and not Path(name).is_dir():
        raise InputError(f"backbone.name is {settings.name!r}, but {name} is not a folder.")
    if Path(name).is_file():
        return str(Path(name).parent), name if weights in ("pretrained", "random") else weights
    return name, weights


def _architecture(name: str, weights: str) -> Architecture:
    with refusing(f"backbone.name is {name!r}, which cannot be used"):
        if clip.is_clip(name):
            return clip.ClipModel(name)
        if name.startswith(_HUB_PREFIXES):
            name = name.partition(":")[2]
        elif "/" not in name.removeprefix("timm/") and not Path(name).exists():
            from cl_core.models.timm_format import TimmModel  # importing timm takes seconds

            return TimmModel(name.removeprefix("timm/"), published_weights=weights == "pretrained")
        config = read_config(name, "config.json")
        if "architecture" in config and (file := find_file(name, ["config.json"])):
            from cl_core.models.timm_format import TimmFolder

            return TimmFolder(name, file.parent, config)
        if config.get("model_type") in transformers_format.MODEL_TYPES:
            return transformers_format.TransformersModel(name, config)
        if config.get("model_type") in (None, "clip") and find_file(name, [clip.CONFIG_FILE]):
            return clip.ClipModel(name)
    kind = f" (its model_type is {config['model_type']})" if "model_type" in config else ""
    raise InputError(
        f"backbone.name is {name!r}, which has no config.json of a timm model, a ViT or DINOv2{kind}. "
        "For a bare weights file, set backbone.name to its timm architecture and backbone.weights to the file."
    )
