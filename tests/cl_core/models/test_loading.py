import json

import pytest
import timm
import torch
from safetensors.torch import save_file

from cl_core.errors import InputError
from cl_core.models.loading import BackboneSettings, load_backbone
from tests.cl_core.models.vits import images, scrambled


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
