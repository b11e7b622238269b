"""Reference data that lies beside the checkout, where it is available."""

from pathlib import Path

import pytest
from safetensors.torch import load_file

ROOT = Path(__file__).resolve().parents[1]


def shared(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is not available beside the checkout")
    return path


def reference(name):
    """Inputs and outputs of the authors' own programs."""
    return load_file(shared(f"reference/{name}.safetensors"))


def reference_backbone(tensors):
    from timm.models import VisionTransformer

    from cl_core.models.backbone import Backbone

    vit = VisionTransformer(img_size=16, patch_size=4, embed_dim=32, depth=3, num_heads=4, num_classes=0)
    vit.load_state_dict({name.removeprefix("vit."): value for name, value in tensors.items() if name[:4] == "vit."})
    return Backbone(vit, 16, (0, 0, 0), (1, 1, 1))
