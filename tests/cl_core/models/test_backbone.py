import json

import pytest
import timm
import torch
from safetensors.torch import save_file

from cl_core.errors import InputError
from cl_core.models.backbone import Backbone
from cl_core.models.loading import BackboneSettings, load_backbone

SMALL = {"embed_dim": 32, "depth": 2, "num_heads": 2, "num_classes": 0}


def scrambled(model):
    """Fresh layer scales and biases are near zero, and would hide a mistake."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)
    return model.eval()


def images(size):
    return torch.randn(3, 3, size, size, generator=torch.Generator().manual_seed(1))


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
    torch.testing.assert_close(unprompted, vit.fc_norm(vit.forward_features(images(size))[:, 0]))

    for block, prompt in zip(vit.blocks, prompts, strict=True):
        if hasattr(getattr(block, "attn", None), "num_prefix_tokens"):
            block.attn.num_prefix_tokens += 4  # timm's own way to leave leading tokens unrotated
        block.register_forward_pre_hook(lambda _, inputs, prompt=prompt: torch.cat([prompt, inputs[0]], dim=1))
        block.register_forward_hook(lambda _, inputs, output: output[:, 4:])
    torch.testing.assert_close(prompted, vit.fc_norm(vit.forward_features(images(size))[:, 0]), atol=1e-4, rtol=0)
    assert not torch.allclose(prompted, unprompted, atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViT", {"intermediate_size": 50}),
        ("Dinov2", {}),
        ("Dinov2", {"use_swiglu_ffn": True}),
        ("Dinov2WithRegisters", {"num_register_tokens": 2}),
    ],
)
def test_a_transformers_checkpoint_gives_the_features_of_that_library(kind, options, tmp_path):
    import transformers

    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 16, "patch_size": 4}
    config = getattr(transformers, f"{kind}Config")(**sizes, **options)
    model = scrambled(getattr(transformers, f"{kind}ForImageClassification")(config))
    model.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.1, 0.2, 0.3]}))
    expected = model.base_model(images(16)).last_hidden_state[:, 0]

    for name in (tmp_path, tmp_path / "model.safetensors"):
        backbone = load_backbone(BackboneSettings(name=str(name), image_size=16))
        torch.testing.assert_close(backbone(images(16)), expected, atol=1e-4, rtol=0)
        assert backbone.mean == (0.1, 0.2, 0.3)


def test_the_published_dinov2_gives_the_features_of_transformers():
    from timm.layers import resample_abs_pos_embed
    from transformers import AutoModel

    try:
        backbone = load_backbone(BackboneSettings(name="facebook/dinov2-small", image_size=56))
    except InputError as error:
        pytest.skip(str(error))
    model = AutoModel.from_pretrained("facebook/dinov2-small", local_files_only=True).eval()
    # transformers resamples positions without antialiasing, which costs accuracy at small sizes.
    positions = resample_abs_pos_embed(model.embeddings.position_embeddings.data, [4, 4])
    model.embeddings.position_embeddings.data = positions
    torch.testing.assert_close(backbone(images(56)), model(images(56)).pooler_output, atol=1e-3, rtol=0)


@pytest.mark.parametrize("file", ["weights.safetensors", "weights.pth"])
def test_a_local_weights_file_loads_into_a_timm_architecture_at_any_size(file, tmp_path):
    vit = scrambled(timm.create_model("test_vit", num_classes=7))
    (save_file if file.endswith("safetensors") else torch.save)(vit.state_dict(), tmp_path / file)

    def loaded(size):
        return load_backbone(BackboneSettings(name="test_vit", weights=str(tmp_path / file), image_size=size))

    torch.testing.assert_close(loaded(160)(images(160)), vit.forward_features(images(160))[:, 0])
    padded = torch.nn.functional.pad(images(20), (0, 12, 0, 12))
    torch.testing.assert_close(loaded(20)(images(20)), loaded(32)(padded))


def test_bf16_stays_inside_the_backbone():
    backbone = load_backbone(BackboneSettings(name="test_vit", weights="random", image_size=32))
    exact, seen = backbone(images(32)), []
    backbone.bf16 = True
    rounded = backbone(images(32), lambda _, tokens: seen.append((tokens.dtype, torch.is_autocast_enabled("cpu"))))
    assert set(seen) == {(torch.float32, False)}
    assert 1e-5 < (rounded - exact).abs().max() < 0.1


@pytest.mark.parametrize(
    ("name", "weights", "message"),
    [
        ("vit_base_patch16_244", "random", "Did you mean vit_base_patch16_224"),
        ("vit_base_patch16_224.no_such_tag", "random", "no_such_tag"),
        ("resnet18", "random", "must be a ViT with a class token"),
        ("vit_medium_patch16_gap_240", "random", "must be a ViT with a class token"),
        ("test_vit", "missing.pth", "not `pretrained`, `random` or a file"),
        ("test_vit", "junk.safetensors", "does not load as weights of test_vit"),
        ("junk.safetensors", "pretrained", "set backbone.name to its timm architecture"),
        ("/no/such/folder", "pretrained", "neither a file, a folder nor a repository"),
    ],
)
def test_an_unusable_backbone_is_refused_with_the_reason(name, weights, message, tmp_path):
    (tmp_path / "junk.safetensors").write_text("junk")
    with pytest.raises(InputError, match=message):
        load_backbone(BackboneSettings(name=name, weights=weights))
