"""Which backbone to use."""

from typing import Annotated, Literal

from pydantic import Field

from cl_core.settings import LOCAL_PATH, Settings

FOLDER_PREFIX = "local-dir:"


class BackboneSettings(Settings):
    name: Annotated[str, LOCAL_PATH] = "facebook/dinov2-small"
    """A timm model, a Hugging Face repository of a ViT, or a local copy of one (its folder or weights file).
    CLIP with its text tower is `open_clip:MODEL.TAG`, or a folder with an `open_clip_config.json`."""
    weights: Annotated[str, LOCAL_PATH] = "pretrained"
    """`pretrained`, a local weights file for that architecture, or `random` (the same draw every time)."""
    image_size: Annotated[int, Field(gt=0, le=2048)] = 224
    """The side of the input. Position embeddings are resampled, and a part patch is padded."""
    pooling: Literal["own", "class-token"] = "own"
    """Features are pooled as in the model's `own` library, or are the `class-token` even if the model pools patches."""
