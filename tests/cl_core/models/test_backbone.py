import pytest
import timm
import torch

from cl_core.models.backbone import Backbone
from cl_core.models.loading import load_backbone
from cl_core.models.settings import BackboneSettings
from tests.cl_core.models.vits import images, scrambled

SMALL = {"embed_dim": 32, "depth": 2, "num_heads": 2, "num_classes": 0}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vit_base_patch16_224", {}),
        ("vit_base_patch16_224", {"qk_norm": True, "qkv_bias": False}),
        ("vit_base_patch16_clip_224", {}),
        ("vit_small_patch14_reg4_dinov2", {}),
        ("vit_base_patch16_rpn_224", {"class_token": True}),
        ("vit_small_patch16_18x2_224", {}),
        ("deit_tiny_distilled_patch16_224", {}),
        ("vit_small_patch16_dinov3", {}),
        ("vit_small_patch16_rope_mixed_224", {}),
        ("eva02_tiny_patch14_224", {}),
    ],
)
def test_prompts_act_as_tokens_that_join_each_block_and_are_dropped(name, options):
    size = 28 if "patch14" in name else 32
    vit = scrambled(timm.create_model(name, img_size=size, **SMALL, **options))
    backbone, prompts = Backbone(vit, size, (0, 0, 0), (1, 1, 1)), torch.randn(2, 3, 4, 32)
    unprompted, prompted = backbone(images(size)), backbone(images(size), lambda block, _: prompts[block])
    torch.testing.assert_close(unprompted, vit(images(size)))

    for block, prompt in zip(vit.blocks, prompts, strict=True):
        if hasattr(getattr(block, "attn", None), "num_prefix_tokens"):
            block.attn.num_prefix_tokens += 4  # timm's own way to leave leading tokens unrotated
        block.register_forward_pre_hook(lambda _, inputs, prompt=prompt: torch.cat([prompt, inputs[0]], dim=1))
        block.register_forward_hook(lambda _, inputs, output: output[:, 4:])
    torch.testing.assert_close(prompted, vit(images(size)), atol=1e-4, rtol=0)
    assert not torch.allclose(prompted, unprompted, atol=1e-3)


def test_bf16_stays_inside_the_backbone():
    backbone = load_backbone(BackboneSettings(name="test_vit", weights="random", image_size=32))
    exact, seen = backbone(images(32)), []
    backbone.bf16 = True
    rounded = backbone(images(32), lambda _, tokens: seen.append((tokens.dtype, torch.is_autocast_enabled("cpu"))))
    assert set(seen) == {(torch.float32, False)}
    assert 1e-5 < (rounded - exact).abs().max() < 0.1


def test_bf16_gives_nearly_the_gradients_of_float32():
    backbone = load_backbone(BackboneSettings(name="test_vit", weights="random", image_size=32))
    pixels, gradients = images(32).requires_grad_(), []
    for backbone.bf16 in (False, True):
        gradients += torch.autograd.grad(backbone(pixels)[:, 0].sum(), pixels)
    assert 0 < (gradients[1] - gradients[0]).norm() < 0.05 * gradients[0].norm()
