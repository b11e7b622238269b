"""Opens timm's models, by name or from a folder or repository. timm builds and loads them, and we check the load."""

import difflib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers import to_2tuple
from timm.models import Eva, VisionTransformer, eva, vision_transformer
from torch import Tensor, nn

from cl_core.errors import InputError
from cl_core.models.architecture import NORMALIZATION, POOLING, Architecture, normalization, whole_patches
from cl_core.models.backbone import Backbone, pooling_of
from cl_core.models.checkpoints import nested_models, only_model, require_match, require_npz_match

_MARKER = "patch_embed.proj.weight"
_WITHOUT_EFFECT = ("img_size", "num_classes", "drop_rate", "drop_path_rate", "dynamic_img_pad")
"""Endings of the `model_args` that leave a loaded model's features as they are."""


class TimmModel(Architecture):
    """A model of timm's registry."""

    def __init__(self, name: str, published_weights: bool) -> None:
        self._name = _current_name(name)
        published = _published(self._name)
        self.repository = published.hf_hub_id
        if published.hf_hub_filename:
            self.weight_files = [published.hf_hub_filename]
        if published.url:
            self.weights_hint = f"Download them from {published.url}, and name the file in backbone.weights."
        # Without a tag, the config describes timm's default weights, and says nothing of the user's own.
        quick_gelu = _needs_quick_gelu(published) and (published_weights or "." in self._name)
        self.registry_name = f"{published.architecture}.{published.tag}" if quick_gelu else self._name
        self._describe(name, _registered_outline(self._name, timm.model_entrypoint(self._name)), quick_gelu)

    def _describe(self, name: str, outline: Any, quick_gelu: bool) -> None:
        self._arguments: dict[str, Any] = {"act_layer": "quick_gelu"} if quick_gelu else {}
        self._outline = outline
        if not isinstance(outline, VisionTransformer | Eva) or outline.cls_token is None:
            raise InputError(
                f"backbone.name is {name!r}, which takes no prompts: it must be a ViT with a class token and "
                "absolute or rotary positions, such as vit_base_patch16_224."
            )
        if outline.in_chans != 3:
            raise ValueError(f"it takes {outline.in_chans} channels, but images are read as RGB")
        self._normalization = normalization(self._outline.pretrained_cfg["mean"], self._outline.pretrained_cfg["std"])

    def build(self, weights: Path | None, image_size: int) -> Backbone:
        from_jax = weights is not None and weights.suffix == ".npz"
        source = {"source": "", "file": str(weights), "custom_load": from_jax, "state_dict": self._unwrapped(weights)}
        with _checking_the_load():
            vit: Any = timm.create_model(
                self._name,
                pretrained=weights is not None,
                pretrained_cfg_overlay=source if weights else None,
                img_size=whole_patches(image_size, max(to_2tuple(self._outline.patch_embed.feat_ratio()))),
                num_classes=0,
                **self._arguments,
            )
        vit.pretrained_cfg.pop("state_dict", None)  # a second copy of the weights
        if weights and from_jax:
            require_npz_match(vit, weights)
        return Backbone(vit, image_size, *self._normalization)

    def particulars(self, weights: Path | None) -> dict[str, Any]:
        found = {
            POOLING: pooling_of(self._outline),
            "QuickGELU activation": bool(self._arguments),
            "weights, which are nested in a training checkpoint": self._unwrapped(weights) is not None,
        }
        return {name: value for name, value in found.items() if value}

    def _unwrapped(self, weights: Path | None) -> dict[str, Tensor] | None:
        """The ViT's tensors, if they are nested in a way that timm does not know."""
        if weights is None or weights.suffix == ".npz":
            return None
        checkpoint = timm.models.load_state_dict(str(weights))
        if _MARKER in checkpoint or not (models := nested_models(checkpoint, _MARKER)):
            return None
        family: Any = eva if isinstance(self._outline, Eva) else vision_transformer
        return None if _MARKER in family.checkpoint_filter_fn(checkpoint, self._outline) else only_model(models)


class TimmFolder(TimmModel):
    """A model that a `config.json` in timm's format describes. `folder` holds that file, and may be in the cache."""

    def __init__(self, repository: str, folder: Path, config: dict[str, Any]) -> None:
        self._name, self.repository, self._config = f"local-dir:{folder}", repository, config
        self._architecture = _current_name(config["architecture"])
        _published(self._architecture)
        pretrained = config.get("pretrained_cfg", config)
        if Path(repository).is_dir():
            self.weight_files = [*self.weight_files, "pytorch_model.pth", "model.pth"]
        elif pretrained.get("hf_hub_filename"):
            self.weight_files = [pretrained["hf_hub_filename"], *self.weight_files]
        self._model_args = config.get("model_args") or {}
        tagged = f"{self._architecture}.{pretrained.get('tag')}"
        published = _published(tagged) if tagged in timm.list_pretrained(tagged) else None
        # A model with a new classifier inherits the tag, but was fine-tuned with the GELU that timm gave it.
        as_published = published and config.get("num_classes", 0) in (0, published.num_classes)
        quick_gelu = as_published and _needs_quick_gelu(published) and "act_layer" not in self._model_args
        self._describe(repository, _outline(self._name), bool(quick_gelu))

    def particulars(self, weights: Path | None) -> dict[str, Any]:
        found, plain = super().particulars(weights), _outline(self._architecture)
        arguments = {key: value for key, value in self._model_args.items() if not key.endswith(_WITHOUT_EFFECT)}
        if _structure(_outline(self._architecture, **arguments)) != _structure(plain):
            found["model_args"] = arguments
        rows, columns = grid = self._outline.patch_embed.grid_size
        if weights and rows != columns and grid != plain.patch_embed.grid_size:
            found["oblong grid of positions"] = grid
        nested = plain.pretrained_cfg | self._config.get("pretrained_cfg", {})
        if self._normalization != normalization(nested["mean"], nested["std"]):
            found[NORMALIZATION] = self._normalization
        return found


def _current_name(name: str) -> str:
    """Replace a deprecated name, such as vit_base_patch16_224_in21k."""
    architecture, _, tag = name.partition(".")
    current = timm.models.get_deprecated_models().get(architecture) or architecture
    return f"{current.partition('.')[0]}.{tag}" if tag else current


def _published(name: str) -> Any:
    """timm's record of the pretrained weights."""
    if not timm.is_model(name):
        nearest = difflib.get_close_matches(name, timm.list_models("*vit*"), n=1)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        raise InputError(f"backbone.name is {name!r}, which is not a timm model, a repository or a path.{hint}")
    return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()


def _needs_quick_gelu(published: Any) -> bool:
    """Whether timm notes that these weights were trained with QuickGELU, and yet builds the model with GELU."""
    return "QuickGELU" in "".join(published.notes or ()) and "quickgelu" not in published.architecture


def _outline(name: str, **arguments: Any) -> Any:
    """The model without memory for its weights."""
    with torch.device("meta"):
        return timm.create_model(name, num_classes=0, **arguments)


@cache
def _registered_outline(name: str, entrypoint: object) -> Any:
    """`_outline`, built once although a run asks several times. The entry point tells if a name is registered anew."""
    return _outline(name)


def _structure(vit: nn.Module) -> list[Any]:
    """The layers, their options and their shapes: equal for two models that compute the same from the same weights."""
    options = [
        {key: value for key, value in vars(layer).items() if isinstance(value, int | float | str | tuple)}
        for layer in vit.modules()
    ]
    for key in ("global_pool", "weight_init_mode", "fix_init"):
        options[0].pop(key, None)
    return [repr(vit), options, {name: value.shape for name, value in vit.state_dict().items()}]


@contextmanager
def _checking_the_load() -> Iterator[None]:
    """Apply `require_match` to the tensors that timm loads into a ViT that it creates within the block.

    Without a classifier timm loads non-strictly, and only it knows how it renames each family's tensors.
    """
    with ExitStack() as hooks:

        def watch(parent: nn.Module, name: str, _: nn.Module) -> None:
            if name == "patch_embed" and isinstance(parent, VisionTransformer | Eva):
                hook = parent.register_load_state_dict_pre_hook(lambda vit, tensors, *_: require_match(vit, tensors))
                hooks.enter_context(hook)

        hooks.enter_context(nn.modules.module.register_module_module_registration_hook(watch))
        yield
