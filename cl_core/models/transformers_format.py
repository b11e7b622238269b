"""Opens ViT and DINOv2 checkpoints of the transformers library as timm models."""

import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cl_core.data.settings import IMAGENET_MEAN, IMAGENET_STD, Channels
from cl_core.errors import InputError
from cl_core.models.architecture import NORMALIZATION, Architecture, normalization, whole_patches
from cl_core.models.backbone import Backbone
from cl_core.models.checkpoints import nested_models, only_model, require_match
from cl_core.models.hub import read_config

_BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "patch_size": 16, "image_size": 224}
_DINOV2 = _BASE | {"mlp_ratio": 4, "layer_norm_eps": 1e-6}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "vit": _BASE | {"intermediate_size": 3072, "layer_norm_eps": 1e-12},
    "dinov2": _DINOV2 | {"patch_size": 14},
    "dinov2_with_registers": _DINOV2 | {"num_register_tokens": 4},
}
"""What transformers assumes for a key that a `config.json` leaves out."""
MODEL_TYPES = tuple(_DEFAULTS)
_ACTIVATIONS = {name: name for name in ("gelu", "quick_gelu", "relu", "silu")}
_ACTIVATIONS |= {"gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "swish": "silu"}
_CLIP_NORMALIZATION = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_PROCESSOR_DEFAULTS = {"Bit": _CLIP_NORMALIZATION, "CLIP": _CLIP_NORMALIZATION}
_PROCESSOR_DEFAULTS |= dict.fromkeys(["ViT", "DeiT", "Beit", "ConvNext", "Siglip"], ((0.5,) * 3, (0.5,) * 3))
_UNSUPPORTED_STEPS = ("do_flip_channel_order", "rescale_offset", "include_top", "do_color_quantize")
_RENAMED = {
    "embeddings.cls_token": "cls_token",
    "embeddings.register_tokens": "reg_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
    "layers.": "blocks.",
    "attention.q_proj": "attention.attention.query",
    "attention.k_proj": "attention.attention.key",
    "attention.v_proj": "attention.attention.value",
    "attention.o_proj": "attn.proj",
    "attention.output.dense": "attn.proj",
    "intermediate.dense": "mlp.fc1",
    "output.dense": "mlp.fc2",
    "mlp.weights_in": "mlp.fc1",
    "mlp.weights_out": "mlp.fc2",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "layernorm": "norm",
    "layer_scale1.lambda1": "ls1.gamma",
    "layer_scale2.lambda1": "ls2.gamma",
}


class TransformersModel(Architecture):
    """A model that a `config.json` in the format of transformers describes."""

    weights_hint = "Shards are not read: save the model as one file, and name it in backbone.weights."

    def __init__(self, repository: str, config: dict[str, Any]) -> None:
        self.repository, self._config = repository, config
        self._arguments = timm_arguments(config)
        if Path(repository, "adapter_config.json").exists():
            raise ValueError(
                "it holds a PEFT adapter, which would be left out. Merge it, and save the result elsewhere"
            )
        self._processor = processor = read_config(repository, "preprocessor_config.json")
        self.config_files = ["config.json", "preprocessor_config.json"]
        if Path(repository).is_dir() or not processor:  # the newer file wins, but a cache may predate our asking for it
            self.config_files.append("processor_config.json")
            processor = read_config(repository, "processor_config.json").get("image_processor", processor)
        self._usual = (0.5, 0.5) if config["model_type"] == "vit" else (IMAGENET_MEAN, IMAGENET_STD)
        self._normalization = _normalization(processor, self._usual)

    def build(self, weights: Path | None, image_size: int) -> Backbone:
        from timm.models import load_state_dict
        from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn

        size = whole_patches(image_size, self._arguments["patch_size"])
        vit = VisionTransformer(img_size=size, num_classes=0, weight_init="skip" if weights else "", **self._arguments)
        if weights:
            checkpoint = load_state_dict(str(weights))
            models = nested_models(checkpoint, "embeddings.cls_token")
            tensors = checkpoint_filter_fn(timm_weights(only_model(models) if models else checkpoint), vit)
            require_match(vit, tensors)
            vit.load_state_dict(tensors, strict=False)
        return Backbone(vit, image_size, *self._normalization)

    def particulars(self, weights: Path | None) -> dict[str, Any]:
        found: dict[str, Any] = {}
        listed = {key: value for key, value in self._processor.items() if key in ("image_mean", "image_std")}
        if self._normalization != _normalization(listed, self._usual):
            found[NORMALIZATION] = self._normalization
        if self._config["model_type"] != "vit" and "layer_norm_eps" not in self._config:
            found["default layer_norm_eps"] = _DINOV2["layer_norm_eps"]
        return found


def timm_arguments(config: dict[str, Any]) -> dict[str, Any]:
    """The arguments of timm's `VisionTransformer` for a transformers `config.json`."""
    from timm.layers import SwiGLUPacked

    config = _DEFAULTS[config["model_type"]] | config
    if (activation := config.get("hidden_act", "gelu")) not in _ACTIVATIONS:
        raise InputError(f"The backbone uses the activation {activation!r}. Supported are {', '.join(_ACTIVATIONS)}.")
    if config.get("num_channels", 3) != 3:
        raise InputError(f"The backbone takes {config['num_channels']} channels, but images are read as RGB.")
    for key in ("image_size", "patch_size"):
        if isinstance(config[key], list):
            if len(set(config[key])) > 1:
                raise InputError(f"The backbone's {key} is {config[key]}. Only square ones are supported.")
            config[key] = config[key][0]
    width = config["hidden_size"]
    arguments = {
        "patch_size": config["patch_size"],
        "embed_dim": width,
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "qkv_bias": config.get("qkv_bias", True),
        "norm_layer": partial(nn.LayerNorm, eps=config["layer_norm_eps"]),
        "act_layer": nn.GELU if activation == "gelu" else _ACTIVATIONS[activation],
    }
    if config["model_type"] == "vit":
        return arguments | {"mlp_ratio": _ratio(config["intermediate_size"], width)}
    arguments |= {"mlp_ratio": config["mlp_ratio"], "init_values": 1.0}
    if config.get("use_swiglu_ffn"):
        hidden = (int(int(width * config["mlp_ratio"]) * 2 / 3) + 7) // 8 * 8
        arguments |= {"mlp_ratio": _ratio(2 * hidden, width), "mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    if config.get("num_register_tokens"):
        arguments |= {"reg_tokens": config["num_register_tokens"], "no_embed_class": True}
    return arguments


def timm_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Rename and join a transformers model's tensors as timm has them."""
    renamed = {}
    for key, value in weights.items():
        key = re.sub(r"^(vit|dinov2|dinov2_with_registers)\.", "", key)
        if key.startswith(("classifier.", "pooler.", "embeddings.mask_token")):
            continue
        for old, new in _RENAMED.items():
            key = key.replace(old, new)
        renamed[key] = value
    for key in [key for key in renamed if ".attention.attention.query." in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    if "reg_token" in renamed:  # registers have no position, so timm folds the class token's into the token
        renamed["cls_token"] = renamed["cls_token"] + renamed["pos_embed"][:, :1]
        renamed["pos_embed"] = renamed["pos_embed"][:, 1:]
    return renamed


def _normalization(processor: dict[str, Any], usual: tuple[Any, Any]) -> tuple[Channels, Channels]:
    """The mean and std that do to pixels in [0, 1] what this image processor does to pixels in [0, 255]."""
    if steps := [step for step in _UNSUPPORTED_STEPS if processor.get(step)]:
        raise ValueError(f"its image processor sets {steps[0]}, which is not supported")
    kind = processor.get("image_processor_type") or processor.get("feature_extractor_type") or ""
    mean, std = _PROCESSOR_DEFAULTS.get(re.sub("(ImageProcessor|FeatureExtractor).*", "", kind), usual)
    mean, std = processor.get("image_mean", mean), processor.get("image_std", std)
    mean, std = normalization(mean, std) if processor.get("do_normalize", True) else normalization(0.0, 1.0)
    scale = 255 * (processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1)
    if math.isclose(scale, 1, rel_tol=1e-6):
        return mean, std
    return normalization([value / scale for value in mean], [value / scale for value in std])


def _ratio(hidden: int, width: int) -> float:
    return (hidden + 0.5) / width  # timm rounds width × ratio down
