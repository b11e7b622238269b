import pytest
import timm
import torch
from torch import nn

from cl_core.errors import InputError
from cl_core.models.adapters import BlockAdapters, Bottleneck, LowRank
from cl_core.models.backbone import Backbone, Prefix

DINO = "vit_small_patch14_dinov2"
IMAGES = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(1)).double()


def small_backbone(name=DINO):
    torch.manual_seed(0)
    vit = timm.create_model(name, img_size=32, patch_size=16, embed_dim=32, depth=2, num_heads=2, num_classes=0)
    return Backbone(scrambled(vit.float()), 32, (0, 0, 0), (1, 1, 1)).double()


def scrambled(module):
    for parameter in module.parameters():
        parameter.data.normal_(std=0.3)
    return module


def prompt_source(kind):
    rows = torch.randn(1, 2, 32, generator=torch.Generator().manual_seed(2)).double()
    return lambda *_: {"none": None, "tokens": rows, "prefix": Prefix(rows, -rows)}[kind]


@pytest.mark.parametrize("way", ["passed in", "hooked", "forward replaced"])
@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        *((DINO, kind) for kind in ("none", "tokens", "prefix")),
        ("eva02_tiny_patch14_224", "none"),
    ],
)
def test_a_low_rank_update_on_every_linear_layer_equals_merged_weights(way, name, prompt):
    backbone, merged, by_block = small_backbone(name), small_backbone(name), []
    for block, twin in zip(backbone.vit.blocks, merged.vit.blocks, strict=True):
        layers = {key: layer for key, layer in block.named_modules() if isinstance(layer, nn.Linear)}
        updates = {key: scrambled(LowRank(it.in_features, it.out_features, 2)).double() for key, it in layers.items()}
        for key, update in updates.items():
            twin.get_submodule(key).weight.data += update.B @ update.A
            if way == "hooked":
                layers[key].register_forward_hook(lambda _, x, output, update=update: output + update(x[0]))
            if way == "forward replaced":
                layers[key].forward = lambda x, plain=layers[key].forward, update=update: plain(x) + update(x)
        by_block.append(BlockAdapters(qkv=updates.pop("attn.qkv"), layers=updates))
    found = backbone(IMAGES, prompt_source(prompt), adapters=by_block if way == "passed in" else None)
    torch.testing.assert_close(found, merged(IMAGES, prompt_source(prompt)))
    assert not torch.allclose(found, small_backbone(name)(IMAGES, prompt_source(prompt)), atol=1e-2)


@pytest.mark.parametrize("beside_attention", [False, True])
def test_branch_adapters_read_the_stream_before_the_norm_and_act_for_one_pass_only(beside_attention):
    backbone = small_backbone()
    first, second = (scrambled(Bottleneck(32, 4, dropout=0)).double() for _ in range(2))
    before, tokens = backbone(IMAGES), backbone.embed(IMAGES)
    for block in backbone.vit.blocks:
        tokens = tokens + block.ls1(block.attn(block.norm1(tokens))) + beside_attention * first(tokens)
        tokens = tokens + block.ls2(block.mlp(block.norm2(tokens))) + second(tokens)
    adapters = [BlockAdapters(attention=first if beside_attention else None, mlp=second)] * 2
    torch.testing.assert_close(backbone(IMAGES, adapters=adapters), backbone.vit.norm(tokens[:, 0]))
    assert torch.equal(backbone(IMAGES), before)


def test_new_adapters_change_no_feature():
    backbone = small_backbone()
    adapters = [BlockAdapters(qkv=LowRank(32, 96, 2).double(), mlp=Bottleneck(32, 4).double())]
    torch.testing.assert_close(backbone(IMAGES, adapters=adapters), backbone(IMAGES))


@pytest.mark.parametrize("layer", ["", "attn", "mlp"])
def test_a_hook_on_a_block_or_branch_sees_every_token(layer):
    backbone = small_backbone()
    hooked = backbone.vit.blocks[-1].get_submodule(layer)
    hooked.register_forward_hook(lambda _, __, output: output + output.mean(1, keepdim=True))
    torch.testing.assert_close(backbone(IMAGES), backbone.vit(IMAGES))


def test_what_cannot_be_honoured_is_refused():
    backbone = small_backbone()
    with pytest.raises(InputError, match=r"adapts attn\.q, which .* have attn\.qkv, attn\.proj"):
        backbone(IMAGES, adapters=[BlockAdapters(layers={"attn.q": torch.zeros_like})])
    backbone.vit.blocks[0].attn.register_forward_hook(lambda *_: None)
    with pytest.raises(InputError, match="cannot pass through a wrapper or hook"):
        backbone(IMAGES, prompt_source("prefix"))
