"""Builds the backbone that the settings name."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from cl_core.data.transforms import IMAGENET_MEAN, IMAGENET_STD
from cl_core.errors import InputError
from cl_core.models import transformers_format
from cl_core.models.backbone import Backbone
from cl_core.models.clip import is_clip, load_clip, locate_clip
from cl_core.models.hub import find_file
from cl_core.seeding import seeded
from cl_core.settings import LOCAL_PATH, Settings

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")


class BackboneSettings(Settings):
    name: Annotated[str, LOCAL_PATH] = "facebook/dinov2-small"
    """A timm model, a Hugging Face ViT or DINOv2 repository, or a local copy of one (its folder or weights file).
    CLIP with its text tower is `open_clip:MODEL.TAG`, or a folder with an `open_clip_config.json`."""
    weights: Annotated[str, LOCAL_PATH] = "pretrained"
    """`pretrained`, a local weights file for that architecture, or `random` (the same draw every time)."""
    image_size: Annotated[int, Field(gt=0, le=4096)] = 224
    """The side of the input. Position embeddings are resampled, and a part patch is padded."""


@dataclass(frozen=True)
class _Located:
    architecture: str | dict[str, Any]
    """A timm name, or a transformers config."""
    weights: Path | None
    preprocessor: dict[str, Any]


def backbone_fingerprint(settings: BackboneSettings) -> str:
    weights = (locate_clip(settings.name, settings.weights) if is_clip(settings.name) else _locate(settings)).weights
    if weights is None:
        return "random"
    with weights.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def load_backbone(settings: BackboneSettings) -> Backbone:
    if is_clip(settings.name):
        return load_clip(locate_clip(settings.name, settings.weights), settings.image_size)
    located = _locate(settings)
    try:
        with seeded("backbone"):
            if isinstance(located.architecture, str):
                vit = _from_timm(located.architecture, located.weights, settings.image_size)
                mean, std = vit.pretrained_cfg["mean"], vit.pretrained_cfg["std"]
            else:
                vit = _from_transformers(located.architecture, located.weights, settings.image_size)
                default = ((0.5,) * 3,) * 2 if located.architecture["model_type"] == "vit" else None
                mean, std = default or (IMAGENET_MEAN, IMAGENET_STD)
    except InputError:
        raise
    except Exception as error:  # a wrong or damaged file fails in many ways, all inside the libraries
        if located.weights is None:
            raise
        detail = " ".join(str(error).split())[:300]
        raise InputError(f"{located.weights} does not load as weights of {settings.name}: {detail}") from None
    mean, std = located.preprocessor.get("image_mean", mean), located.preprocessor.get("image_std", std)
    return Backbone(vit, settings.image_size, tuple(mean), tuple(std))


def _locate(settings: BackboneSettings) -> _Located:
    name = settings.name.removeprefix("timm/")
    weights = None if settings.weights in ("pretrained", "random") else Path(settings.weights)
    if weights and not weights.is_file():
        raise InputError(f"backbone.weights is {settings.weights!r}, which is not `pretrained`, `random` or a file.")
    wants_published = settings.weights == "pretrained"
    if "/" not in name and not Path(name).exists():
        published = _timm_config(name)
        return _Located(name, _timm_weights(name, published) if wants_published else weights, {})
    if Path(name).is_file():
        name, weights, wants_published = str(Path(name).parent), weights or Path(name), False
    config = _read_json(find_file(name, ["config.json"]))
    if "architecture" not in config and config.get("model_type") not in transformers_format.MODEL_TYPES:
        raise InputError(
            f"backbone.name is {settings.name!r}, which has no config.json of a ViT or DINOv2 model. "
            "For a bare weights file, set backbone.name to its timm architecture and backbone.weights to the file."
        )
    if wants_published and not (weights := find_file(name, _WEIGHT_FILES)):
        raise InputError(f"The backbone {name!r} has no {' or '.join(_WEIGHT_FILES)}.")
    if "architecture" in config:  # written by timm
        pixels = config.get("pretrained_cfg", {})
        _timm_config(config["architecture"])
        normalisation = {f"image_{key}": pixels[key] for key in ("mean", "std") if key in pixels}
        return _Located(config["architecture"], weights, normalisation)
    return _Located(config, weights, _read_json(find_file(name, ["preprocessor_config.json"])))


def _read_json(path: Path | None) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None


def _timm_config(name: str) -> Any:
    import difflib

    import timm

    if not timm.is_model(name):
        nearest = difflib.get_close_matches(name, timm.list_models("*vit*"), n=1)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        raise InputError(f"backbone.name is {name!r}, which is not a timm model, a repository or a path.{hint}")
    try:
        return timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise InputError(f"backbone.name is {name!r}: {error}") from None


def _timm_weights(name: str, published: Any) -> Path:
    if published and published.hf_hub_id:
        candidates = [published.hf_hub_filename] if published.hf_hub_filename else _WEIGHT_FILES
        if file := find_file(published.hf_hub_id, candidates):
            return file
    where = f" Download them from {published.url}." if published and published.url else ""
    raise InputError(f"timm has no weights for {name} on Hugging Face.{where} Name a file in backbone.weights.")


def _whole_patches(image_size: int, patch_size: int) -> int:
    return -(-image_size // patch_size) * patch_size


def _from_timm(name: str, weights: Path | None, image_size: int) -> Any:
    import timm
    import torch
    from timm.layers import to_2tuple
    from timm.models import Eva, VisionTransformer

    with torch.device("meta"):
        outline: Any = timm.create_model(name)
    if not isinstance(outline, VisionTransformer | Eva) or outline.cls_token is None:
        raise InputError(
            f"backbone.name is {name!r}, which takes no prompts: it must be a ViT with a class token and "
            "absolute or rotary positions, such as vit_base_patch16_224."
        )
    return timm.create_model(
        name,
        pretrained=weights is not None,
        pretrained_cfg_overlay={"file": str(weights), "custom_load": weights.suffix == ".npz"} if weights else None,
        img_size=_whole_patches(image_size, max(to_2tuple(outline.patch_embed.feat_ratio()))),
        num_classes=0,
    )


def _from_transformers(config: dict[str, Any], weights: Path | None, image_size: int) -> Any:
    from timm.models import load_state_dict
    from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn

    vit = VisionTransformer(
        img_size=_whole_patches(image_size, config["patch_size"]),
        num_classes=0,
        weight_init="skip" if weights else "",
        **transformers_format.timm_arguments(config),
    )
    if weights:
        vit.load_state_dict(checkpoint_filter_fn(transformers_format.timm_weights(load_state_dict(str(weights))), vit))
    return vit
