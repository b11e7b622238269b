"""Opens ViT and DINOv2 checkpoints of the transformers library as timm models."""

import re
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cl_core.errors import InputError

MODEL_TYPES = ("vit", "dinov2", "dinov2_with_registers")
_RENAMED = {
    "embeddings.cls_token": "cls_token",
    "embeddings.register_tokens": "reg_token",
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "encoder.layer": "blocks",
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


def timm_arguments(config: dict[str, Any]) -> dict[str, Any]:
    """The arguments of timm's `VisionTransformer` for a transformers `config.json`."""
    from timm.layers import SwiGLUPacked

    if config.get("hidden_act", "gelu") != "gelu":
        raise InputError(f"The backbone uses the activation {config['hidden_act']!r}; only gelu is supported.")
    width = config["hidden_size"]
    arguments = {
        "patch_size": config["patch_size"],
        "embed_dim": width,
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "qkv_bias": config.get("qkv_bias", True),
        "norm_layer": partial(nn.LayerNorm, eps=config.get("layer_norm_eps", 1e-12)),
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


def _ratio(hidden: int, width: int) -> float:
    return (hidden + 0.5) / width  # timm rounds width × ratio down
