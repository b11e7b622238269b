"""Loads a CLIP model through open_clip. Its image tower becomes a timm ViT, so that it takes prompts as any other."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cl_core.errors import InputError
from cl_core.models.architecture import Architecture, normalization, refusing, whole_patches
from cl_core.models.backbone import Backbone
from cl_core.models.hub import read_config
from cl_core.seeding import seeded

PREFIX = "open_clip:"
EXAMPLE = f"{PREFIX}ViT-B-16-quickgelu.openai"
CONFIG_FILE = "open_clip_config.json"
_WEIGHT_FILES = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_PLAIN_KEYS = {
    "model": {"embed_dim", "quick_gelu", "vision_cfg", "text_cfg"},
    "vision_cfg": {"image_size", "patch_size", "layers", "width", "head_width", "mlp_ratio", "patch_dropout"},
    "text_cfg": {"context_length", "vocab_size", "layers", "width", "heads", "mlp_ratio"},
}
"""What a model with OpenAI's design may set."""


@dataclass(frozen=True)
class TextSide:
    """What compares an image's feature with words. It is no submodule, so it rests on the CPU and is never saved."""

    tower: Any
    projection: Tensor
    """(width, joint width): takes an image's feature into the joint space."""
    log_scale: Tensor

    def encode(self, names: Sequence[str], templates: Sequence[str], device: torch.device) -> Tensor:
        """Unit features (names, joint width), each the mean over the templates. By default they are open_clip's."""
        import open_clip

        tokenize = partial(open_clip.tokenize, context_length=self.tower.context_length)
        templates = templates or open_clip.OPENAI_IMAGENET_TEMPLATES
        features = open_clip.build_zero_shot_classifier(self.tower.to(device), tokenize, names, templates, 1, device)
        self.tower.cpu()
        return features.T.cpu()


class ClipBackbone(Backbone):
    text_side: TextSide


class ClipModel(Architecture):
    """A model that open_clip lists, or that an `open_clip_config.json` in a folder or repository describes."""

    weight_files = _WEIGHT_FILES
    config_files = (CONFIG_FILE,)
    weights_hint = f"Name a model with its tag, as in {EXAMPLE}, or a file in backbone.weights."

    def __init__(self, name: str) -> None:
        self.config, self.pixels, self.repository = _built_in(name) if name.startswith(PREFIX) else _described(name)
        self.registry_name = name if name.startswith(PREFIX) else None
        vision = self.config.get("vision_cfg", {})
        parts = {"model": self.config, "vision_cfg": vision, "text_cfg": self.config.get("text_cfg", {})}
        unusual = sorted(key for part, values in parts.items() for key in values.keys() - _PLAIN_KEYS[part])
        if isinstance(size := vision.get("image_size"), list) and len(set(size)) > 1:
            unusual.append("image_size")
        if unusual or not isinstance(vision.get("layers"), int):
            raise InputError(
                f"backbone.name is {name!r}, which is not a ViT of OpenAI's design ({', '.join(unusual) or 'layers'} "
                f"differs). Use one such as {EXAMPLE}."
            )
        normalization(self.pixels.get("mean", 0), self.pixels.get("std", 1))

    def build(self, weights: Path | None, image_size: int) -> Backbone:
        return _load(self, weights, image_size)


def is_clip(name: str) -> bool:
    """Whether this names a CLIP model. A folder in two formats does if it has open_clip's weights."""
    if name.startswith(PREFIX):
        return True
    has_weights = any(Path(name, file).is_file() for file in _WEIGHT_FILES)
    return Path(name, CONFIG_FILE).is_file() and (has_weights or not Path(name, "config.json").exists())


def _load(model: ClipModel, weights: Path | None, image_size: int) -> ClipBackbone:
    import open_clip

    with seeded("backbone"):
        clip = open_clip.CLIP(**model.config).requires_grad_(False).eval()
        if weights:
            with refusing(f"{weights} does not load as weights of this CLIP model"):
                open_clip.load_checkpoint(clip, str(weights), strict=True)
        vit = _image_tower(clip, model.config, image_size)
    mean = model.pixels.get("mean", open_clip.OPENAI_DATASET_MEAN)
    std = model.pixels.get("std", open_clip.OPENAI_DATASET_STD)
    backbone = ClipBackbone(vit, image_size, *normalization(mean, std))
    backbone.text_side = TextSide(clip, clip.visual.proj.data, clip.logit_scale.data)
    del clip.visual
    return backbone


def _built_in(name: str) -> tuple[dict[str, Any], dict[str, Any], str | None]:
    import open_clip

    architecture, _, tag = name.removeprefix(PREFIX).partition(".")
    if architecture not in open_clip.list_models():
        raise InputError(f"backbone.name is {name!r}, but open_clip has no {architecture}. Try {EXAMPLE}.")
    config, published = open_clip.get_model_config(architecture), open_clip.get_pretrained_cfg(architecture, tag)
    if tag and not published:
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(architecture)) or "none"
        raise InputError(f"backbone.name is {name!r}, but the tags of {architecture} are: {tags}.")
    if published.get("quick_gelu"):  # the weights decide the activation, whatever the architecture is called
        config["quick_gelu"] = True
    return config, published, published.get("hf_hub", "").rstrip("/") or None


def _described(repository: str) -> tuple[dict[str, Any], dict[str, Any], str]:
    document = read_config(repository, CONFIG_FILE)
    if "model_cfg" not in document:
        raise InputError(f"{Path(repository, CONFIG_FILE)} must be JSON with a `model_cfg`, as open_clip writes.")
    return document["model_cfg"], document.get("preprocess_cfg", {}), repository


def _image_tower(clip: Any, config: dict[str, Any], image_size: int) -> Any:
    from open_clip import CLIPVisionCfg
    from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn

    vision: Any = CLIPVisionCfg(**config["vision_cfg"])
    vit = VisionTransformer(
        img_size=whole_patches(image_size, vision.patch_size),
        patch_size=vision.patch_size,
        embed_dim=vision.width,
        depth=vision.layers,
        num_heads=vision.width // vision.head_width,
        mlp_ratio=vision.mlp_ratio,
        pre_norm=True,
        norm_layer=nn.LayerNorm,
        act_layer="quick_gelu" if config.get("quick_gelu") else "gelu",
        num_classes=0,
        weight_init="skip",
    )
    weights = checkpoint_filter_fn(clip.state_dict(), vit)
    vit.load_state_dict({name: value for name, value in weights.items() if not name.startswith("head.")})
    return vit
