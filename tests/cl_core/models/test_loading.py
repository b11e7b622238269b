import argparse
import hashlib
import json
import shutil
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants
from PIL import Image
from pydantic import ValidationError
from safetensors.torch import load_file, save_file

from cl_core.data.batches import Batch
from cl_core.errors import InputError
from cl_core.models.hub import HubUnreachable
from cl_core.models.loading import backbone_change, backbone_fingerprint, check_backbone, load_backbone
from cl_core.models.settings import BackboneSettings
from orchestration.commands.check import check
from orchestration.config.resolve import load_config
from orchestration.model.predictor import Predictor
from orchestration.model.saving import describe_model, write_model
from orchestration.storage.folder import Folder
from tests.cl_core.methods.cases import NEEDS, TINY_CLIP
from tests.cl_core.models.vits import images, scrambled
from tests.tiny import learned, learner_for, tiny_config

SMALL = {"embed_dim": 32, "depth": 2, "num_heads": 2}
assert_close = partial(torch.testing.assert_close, atol=1e-4, rtol=0)


def named(name, weights="pretrained", size=32, **more):
    return BackboneSettings(name=str(name), weights=str(weights), image_size=size, **more)


def features(*arguments, **more):
    settings = named(*arguments, **more)
    return load_backbone(settings)(images(settings.image_size))


def digest(file):
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


def edit(file, change):
    config = json.loads(Path(file).read_text())
    change(config)
    Path(file).write_text(json.dumps(config))


def small_vit(name="test_vit", num_classes=0, **arguments):
    return scrambled(timm.create_model(name, img_size=32, num_classes=num_classes, **arguments))


def saved_by_timm(name="test_vit", **arguments):
    """Writes the folder `vit`."""
    timm.models.save_for_hf(vit := small_vit(name, **arguments), "vit", safe_serialization=True)
    return vit


def saved_by_transformers(kind="ViT", head="ForImageClassification", **options):
    """Writes the folder `vit`, and returns the features' function."""
    import transformers

    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    sizes |= {"intermediate_size": 50} if kind == "ViT" else {}
    model = scrambled(getattr(transformers, kind + head)(getattr(transformers, f"{kind}Config")(**sizes | options)))
    model.save_pretrained("vit")
    return model


def class_token_of(model, pixels):
    return model.base_model(pixels).last_hidden_state[:, 0]


def under(prefix, vit):
    return {prefix + name: value for name, value in vit.state_dict().items()}


@pytest.fixture
def cached(tmp_path, monkeypatch):
    """Puts a folder's files into an empty Hugging Face cache, offline."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def cache(folder, repository, revision="main"):
        home = tmp_path / "hub" / f"models--{repository.replace('/', '--')}"
        shutil.copytree(folder, home / "snapshots" / ("a" * 40))
        (home / "refs").mkdir()
        (home / "refs" / revision).write_text("a" * 40)
        return home

    return cache


@pytest.mark.parametrize("file", ["weights.safetensors", "weights.pth"])
def test_a_local_weights_file_loads_into_a_timm_architecture_at_any_size(file):
    vit = scrambled(timm.create_model("test_vit", num_classes=7))
    (save_file if file.endswith("safetensors") else torch.save)(vit.state_dict(), file)

    assert_close(features("test_vit", file, 160), vit.forward_features(images(160))[:, 0])
    padded = torch.nn.functional.pad(images(20), (0, 12, 0, 12))
    assert_close(features("test_vit", file, 20), load_backbone(named("test_vit", file))(padded))


HEAD = {"head.mlp.0.weight": torch.zeros(8, 64)}
CHECKPOINTS = {  # each with whether timm itself finds the ViT
    "timm": (lambda vit: {"state_dict": under("module.", vit), "epoch": 3, "args": argparse.Namespace(lr=1)}, True),
    "compiled": (lambda vit: under("_orig_mod.", vit) | HEAD, True),
    "mae": (
        lambda vit: {"model": under("", vit) | {"mask_token": torch.ones(1), "decoder_pred.bias": torch.ones(1)}},
        True,
    ),
    "i-jepa": (lambda vit: {"encoder": under("module.", vit), "epoch": 3}, True),
    "open_clip": (lambda vit: under("visual.trunk.", vit) | {"logit_scale": torch.ones(())}, True),
    "lightning": (lambda vit: {"state_dict": under("model.", vit) | HEAD, "global_step": 9}, False),
    "dinov2": (lambda vit: {"teacher": under("backbone.", vit) | HEAD, "optimizer": {"state": {0: HEAD}}}, False),
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_a_training_checkpoint_with_one_vit_is_unwrapped(kind):
    vit, (wrap, known_to_timm) = small_vit(), CHECKPOINTS[kind]
    torch.save(wrap(vit), "last.ckpt")

    assert_close(features("test_vit", "last.ckpt"), vit(images(32)))
    change = backbone_change(named("test_vit", "last.ckpt"), digest("last.ckpt"))
    assert change is None if known_to_timm else "nested in a training checkpoint" in change


@pytest.mark.parametrize(
    ("checkpoint", "message"),
    [
        (lambda: {"student": under("module.", small_vit()), "teacher": under("", small_vit())}, "2 ViTs, under 'stu"),
        (lambda: under("base_encoder.", small_vit()) | under("momentum_encoder.", small_vit()), "2 ViTs"),
        (lambda: small_vit(depth=3).state_dict(), "missing: blocks.3.norm1.weight and 35 more"),
        (lambda: {"net": small_vit(depth=3).state_dict()}, "missing: blocks.3"),
        (lambda: small_vit(depth=7).state_dict(), "not in the architecture: blocks.6"),
        (lambda: small_vit(global_pool="avg").state_dict(), "missing: norm.weight.*architecture: fc_norm.weight"),
        (lambda: small_vit(mlp_ratio=1).state_dict(), "of another shape: blocks.0.mlp.fc1.weight"),
        (lambda: under("", small_vit()) | {"blocks.0.attn.qkv.lora_A": torch.ones(1)}, "architecture: blocks.0.attn"),
        (lambda: under("", small_vit()) | {"prompt_embeddings": torch.ones(1)}, "architecture: prompt_embeddings"),
        (lambda: under("", small_vit()) | {"norm.weight": torch.ones(64, dtype=torch.int8)}, "quantized: norm.weight"),
        (lambda: timm.create_model("test_resnet").state_dict(), "missing: cls_token"),
        (dict, "missing: cls_token"),
        (small_vit, "weights_only"),
    ],
)
def test_a_checkpoint_that_is_not_exactly_the_architectures_is_refused(checkpoint, message):
    torch.save(checkpoint(), "weights.pth")
    with pytest.raises(InputError, match=f"weights.pth does not load as weights of test_vit.*{message}"):
        check_backbone(named("test_vit", "weights.pth"))


def save_as_jax(vit, file):
    """In the layout of Google's released ViTs."""
    weights, heads = {name: value.numpy() for name, value in vit.state_dict().items()}, vit.blocks[0].attn.num_heads
    arrays = {
        "cls": weights["cls_token"],
        "embedding/kernel": weights["patch_embed.proj.weight"].transpose(2, 3, 1, 0),
        "embedding/bias": weights["patch_embed.proj.bias"],
        "Transformer/posembed_input/pos_embedding": weights["pos_embed"],
        "head/kernel": np.zeros((32, 5)),
    }
    norms = {"Transformer/encoder_norm": "norm"}
    for index in range(len(vit.blocks)):
        theirs, ours = f"Transformer/encoderblock_{index}", f"blocks.{index}"
        norms |= {f"{theirs}/LayerNorm_0": f"{ours}.norm1", f"{theirs}/LayerNorm_2": f"{ours}.norm2"}
        attention = f"{theirs}/MultiHeadDotProductAttention_1"
        for part, name in enumerate(["query", "key", "value"]):
            arrays[f"{attention}/{name}/kernel"] = weights[f"{ours}.attn.qkv.weight"].T.reshape(32, 3, heads, -1)[
                :, part
            ]
            arrays[f"{attention}/{name}/bias"] = weights[f"{ours}.attn.qkv.bias"].reshape(3, heads, -1)[part]
        arrays[f"{attention}/out/kernel"] = weights[f"{ours}.attn.proj.weight"].T.reshape(heads, -1, 32)
        arrays[f"{attention}/out/bias"] = weights[f"{ours}.attn.proj.bias"]
        for layer in range(2):
            arrays[f"{theirs}/MlpBlock_3/Dense_{layer}/kernel"] = weights[f"{ours}.mlp.fc{layer + 1}.weight"].T
            arrays[f"{theirs}/MlpBlock_3/Dense_{layer}/bias"] = weights[f"{ours}.mlp.fc{layer + 1}.bias"]
    for theirs, ours in norms.items():
        arrays |= {f"{theirs}/scale": weights[f"{ours}.weight"], f"{theirs}/bias": weights[f"{ours}.bias"]}
    np.savez(file, **arrays)


def test_a_jax_checkpoint_loads():
    save_as_jax(vit := saved_by_timm("vit_base_patch16_224", **SMALL), "vit.npz")
    assert_close(features("vit", "vit.npz"), vit(images(32)))


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ({"depth": 1}, "parameters"),
        ({"depth": 3}, "encoderblock_2"),
        ({"init_values": 0.1}, "parameters"),
        ({"global_pool": "avg"}, "fc_norm"),
        ({"num_heads": 4}, "2 attention heads"),
    ],
)
def test_a_jax_checkpoint_of_another_architecture_is_refused(architecture, message):
    save_as_jax(small_vit("vit_base_patch16_224", **SMALL), "vit.npz")
    saved_by_timm("vit_base_patch16_224", **SMALL | architecture)
    with pytest.raises(InputError, match=message):
        features("vit", "vit.npz")


@pytest.mark.parametrize(
    ("arguments", "changes_the_model"),
    [
        ({"num_heads": 4}, True),
        ({"patch_size": 8, "qk_norm": True}, True),
        ({"act_layer": "relu"}, True),
        ({}, False),
        ({"depth": 6, "drop_path_rate": 0.1, "num_classes": 5}, False),
        ({"dynamic_img_size": True}, False),
    ],
)
def test_a_timm_folder_is_built_with_its_model_args(arguments, changes_the_model):
    saved_by_timm(**arguments)
    vit = timm.create_model("local-dir:vit", pretrained=True, num_classes=0).eval()

    for name in ("vit", "local-dir:vit", "vit/model.safetensors"):
        assert_close(features(name), vit(images(32)))
    assert (backbone_fingerprint(named("vit")) != digest("vit/model.safetensors")) == changes_the_model


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("eva02_tiny_patch14_224", {"patch_size": 8}),
        ("beit3_base_patch16_224", {}),
        ("vit_pe_core_tiny_patch16_384", {}),
        ("vit_small_patch16_dinov3", {}),
        ("deit_tiny_distilled_patch16_224", {}),
        ("test_vit", {"global_pool": "map", "reg_tokens": 2}),
        ("test_vit", {"global_pool": "avgmax", "fc_norm": False}),
    ],
)
def test_features_are_pooled_as_timm_does_unless_the_class_token_is_asked_for(name, arguments):
    vit = saved_by_timm(name, **SMALL, **arguments)
    backbone = load_backbone(named("vit"))

    assert_close(backbone(images(32)), vit(images(32)))
    assert_close(features("vit", pooling="class-token"), vit.fc_norm(vit.forward_features(images(32))[:, 0]))
    with pytest.raises(InputError, match="reads the class token"):
        backbone.class_token(backbone.embed(images(32)))


@pytest.mark.parametrize("method", ["cpg", "l2p", "dualprompt", "coda-prompt", "evoprompt"])
def test_no_method_reads_the_last_class_token_of_a_backbone_that_pools(method):
    saved_by_timm(global_pool="avg")
    changes = {"backbone.name": "vit", "backbone.weights": "pretrained"} | NEEDS.get(method, {})
    learner = learner_for(tiny_config(changes, f"{method}/digits"))
    learner.model.add_task(learner.scenario.tasks[0])
    backbone, batch = learner.model.backbone, Batch(images(32), torch.zeros(3))
    expected, run_block = learner.model.method.eval()(batch).features, backbone.run_block

    def without_class_token(index, *arguments, keep=slice(None), **options):
        tokens = run_block(index, *arguments, **options)
        return (tokens.index_fill(1, torch.tensor(0), torch.nan) if index == backbone.depth - 1 else tokens)[:, keep]

    backbone.run_block = without_class_token
    assert_close(learner.model.method(batch).features, expected)


def test_a_model_of_the_first_release_stays_with_the_class_token(tmp_path):
    changes = {"backbone.name": "deit_tiny_distilled_patch16_224", "backbone.pooling": "class-token"}
    learner = learned(tiny_config(changes, "nearest-mean/digits"))
    description = describe_model(learner, None)
    del description["config"]["backbone"]["pooling"]
    write_model(Folder(str(tmp_path / "model")), learner.model, description)

    assert description["backbone_fingerprint"] == "random"
    assert Predictor("model").model.backbone.pooling is None
    assert "without its pooling" in backbone_change(named(changes["backbone.name"], "random"), "random")


def test_an_early_timm_config_gives_its_own_normalization():
    saved_by_timm()
    Path("vit/config.json").write_text(json.dumps({"architecture": "test_vit", "mean": [0.1] * 3, "std": [0.2] * 3}))

    backbone = load_backbone(named("vit"))

    assert (backbone.mean, backbone.std) == ((0.1,) * 3, (0.2,) * 3)
    assert "pixel normalization" in backbone_change(named("vit"), digest("vit/model.safetensors"))


@pytest.mark.parametrize(
    ("tag", "classes", "architecture"),
    [
        ("openai", 512, "vit_base_patch32_clip_quickgelu_224"),
        ("openai", 10, "vit_base_patch32_clip_224"),
        ("laion2b", 512, "vit_base_patch32_clip_224"),
    ],
)
def test_a_copy_of_clip_weights_gets_the_activation_that_they_were_trained_with(tag, classes, architecture):
    saved = saved_by_timm(f"vit_base_patch32_clip_224.{tag}", num_classes=classes, **SMALL)
    vit = small_vit(architecture, num_classes=classes, **SMALL)
    vit.load_state_dict(saved.state_dict())

    assert_close(features("vit"), vit.forward_features(images(32))[:, 0])


def test_a_tag_whose_weights_need_quick_gelu_gets_it(monkeypatch):
    monkeypatch.setattr(timm, "create_model", partial(timm.create_model, **SMALL))
    tagged, variant = named("vit_base_patch32_clip_224.openai", "random"), "vit_base_patch32_clip_quickgelu_224.openai"

    assert {type(block.mlp.act) for block in load_backbone(tagged).vit.blocks} == {timm.layers.activations.QuickGELU}
    assert "QuickGELU" in backbone_change(tagged, "random")
    assert backbone_fingerprint(named(variant, "random")) == "random"


def test_a_deprecated_timm_name_finds_its_weights_in_a_cache_with_only_the_bin(cached):
    Path("vit").mkdir()
    torch.save((vit := small_vit("vit_tiny_patch16_224", num_classes=3)).state_dict(), "vit/pytorch_model.bin")
    cached("vit", "timm/vit_tiny_patch16_224.augreg_in21k")

    assert_close(features("vit_tiny_patch16_224_in21k"), vit.forward_features(images(32))[:, 0])


@pytest.mark.parametrize("name", ["lab/vit", "hf-hub:lab/vit", "hf-hub:lab/vit@v2"])
def test_a_timm_repository_gives_timms_features(name, cached):
    vit = saved_by_timm(num_heads=4)
    cached("vit", "lab/vit", name.partition("@")[2] or "main")
    assert_close(features(name), vit(images(32)))


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [(401, "GatedRepo", "gated. Accept its licence.*HF_TOKEN"), (404, "RepoNotFound", "private, set HF_TOKEN")],
)
def test_a_repository_that_the_hub_withholds_is_refused_with_the_remedy(status, code, message, cached, monkeypatch):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        address = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            with pytest.raises(InputError, match=message):
                features("lab/vit")
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViT", {}),
        ("ViT", {"head": "Model", "qkv_bias": False, "hidden_act": "quick_gelu", "layer_norm_eps": 0.1}),
        ("ViT", {"head": "ForMaskedImageModeling", "hidden_act": "gelu_pytorch_tanh", "image_size": [32, 32]}),
        ("Dinov2", {}),
        ("Dinov2", {"use_swiglu_ffn": True}),
        ("Dinov2WithRegisters", {"num_register_tokens": 2}),
    ],
)
def test_a_transformers_checkpoint_gives_the_features_of_that_library(kind, options):
    expected = class_token_of(saved_by_transformers(kind, **options), images(32))

    for name in ("vit", "vit/model.safetensors"):
        assert_close(features(name), expected)
    assert backbone_fingerprint(named("vit")) == digest("vit/model.safetensors")


def test_keys_that_a_transformers_config_leaves_out_have_that_librarys_defaults():
    model = saved_by_transformers("Dinov2WithRegisters")
    edit("vit/config.json", lambda config: [config.pop(key) for key in ("layer_norm_eps", "num_register_tokens")])

    assert load_backbone(named("vit")).vit.norm.eps == model.config.layer_norm_eps
    assert_close(features("vit"), class_token_of(model, images(32)))


def test_a_transformers_model_within_a_training_checkpoint_is_unwrapped():
    model = saved_by_transformers()
    torch.save({"state_dict": under("model.", model)}, "last.ckpt")
    assert_close(features("vit", "last.ckpt"), class_token_of(model, images(32)))


@pytest.mark.parametrize(
    ("processor", "always_read"),
    [
        ({"image_mean": [0.1, 0.2, 0.3], "rescale_factor": 0.00392156862745098}, True),
        ({}, True),
        ({"do_normalize": False}, False),
        ({"do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 50, 40]}, False),
        ({"rescale_factor": 1 / 127.5, "image_mean": 1.0, "image_std": 0.8}, False),
        ({"image_processor_type": "BitImageProcessor"}, False),
    ],
)
def test_pixels_are_normalized_as_by_the_models_image_processor(processor, always_read):
    from transformers import AutoImageProcessor

    saved_by_transformers()
    plain = {"image_processor_type": "ViTImageProcessor", "do_resize": False, "do_center_crop": False}
    Path("vit/preprocessor_config.json").write_text(json.dumps(plain | processor))
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    expected = AutoImageProcessor.from_pretrained("vit")(Image.fromarray(pixels), return_tensors="pt").pixel_values[0]

    backbone, recorded = load_backbone(named("vit")), digest("vit/model.safetensors")

    assert_close(torch.tensor((pixels / 255 - backbone.mean) / backbone.std).permute(2, 0, 1).float(), expected)
    assert (backbone_change(named("vit"), recorded) is None) == always_read
    assert backbone_change(named("vit"), recorded, normalizes=False) is None


def test_an_image_processor_within_a_processors_config_is_read():
    saved_by_transformers()
    Path("vit/processor_config.json").write_text(json.dumps({"image_processor": {"image_std": 0.25}}))
    assert load_backbone(named("vit")).std == (0.25,) * 3


@pytest.mark.parametrize(
    ("file", "values", "message"),
    [
        ("config.json", {"num_hidden_layers": 1}, "not in the architecture: blocks.1"),
        ("config.json", {"num_hidden_layers": 3}, "missing: blocks.2"),
        ("config.json", {"num_channels": 1}, "1 channels"),
        ("config.json", {"image_size": [16, 64]}, "Only square"),
        ("config.json", {"hidden_act": "mish"}, "activation 'mish'"),
        ("config.json", {"model_type": "vit_mae"}, "model_type is vit_mae"),
        ("preprocessor_config.json", {"image_std": [1, 0, 1]}, "no std may be 0"),
        ("preprocessor_config.json", {"image_mean": [0.5, 0.5]}, "one number or three"),
        ("preprocessor_config.json", {"do_flip_channel_order": True}, "do_flip_channel_order"),
        ("adapter_config.json", {"peft_type": "LORA"}, "PEFT adapter"),
    ],
)
def test_a_transformers_folder_that_cannot_be_followed_is_refused(file, values, message):
    saved_by_transformers()
    if not (path := Path("vit", file)).exists():
        path.write_text("{}")
    edit(path, lambda config: config.update(values))
    with pytest.raises(InputError, match=message):
        check_backbone(named("vit"))


def test_the_published_dinov2_gives_the_features_of_transformers():
    from timm.layers import resample_abs_pos_embed
    from transformers import AutoModel

    try:
        found = features("facebook/dinov2-small", size=56)
    except HubUnreachable as error:
        pytest.skip(str(error))
    model = AutoModel.from_pretrained("facebook/dinov2-small", local_files_only=True).eval()
    # transformers resamples positions without antialiasing, which costs accuracy at small sizes.
    positions = resample_abs_pos_embed(model.embeddings.position_embeddings.data, [4, 4])
    model.embeddings.position_embeddings.data = positions
    assert_close(found, model(images(56)).pooler_output, atol=1e-3)


def saved_by_open_clip():
    """Writes the folder `clip`."""
    import open_clip

    shutil.copytree(TINY_CLIP, "clip")
    clip = scrambled(open_clip.CLIP(**json.loads(Path("clip/open_clip_config.json").read_text())["model_cfg"]))
    save_file(clip.state_dict(), "clip/open_clip_model.safetensors")
    return clip


def test_an_open_clip_repository_gives_open_clips_features(cached):
    clip = saved_by_open_clip()
    edit("clip/open_clip_config.json", lambda config: config.update(preprocess_cfg={"mean": 0.25}))
    Path("clip/config.json").write_text('{"model_type": "clip"}')
    cached("clip", "lab/clip")

    backbone = load_backbone(named("hf-hub:lab/clip"))

    assert_close(backbone(images(32)) @ backbone.text_side.projection, clip.encode_image(images(32)))
    assert backbone.mean == (0.25,) * 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop("visual.ln_pre.bias"), "Missing.*visual.ln_pre.bias"),
        (lambda tensors: tensors.update({"visual.ls_1.gamma": torch.ones(1)}), "Unexpected.*visual.ls_1.gamma"),
    ],
)
def test_open_clip_weights_are_all_accounted_for(change, message):
    saved_by_open_clip()
    change(tensors := load_file("clip/open_clip_model.safetensors"))
    save_file(tensors, "other.safetensors")
    with pytest.raises(InputError, match=message):
        features("clip", "other.safetensors")


@pytest.mark.parametrize("use", [load_backbone, check_backbone])
@pytest.mark.parametrize(
    ("name", "weights", "message"),
    [
        ("vit_base_patch16_244", "random", "Did you mean vit_base_patch16_224"),
        ("vit_base_patch16_224.no_such_tag", "random", "no_such_tag"),
        ("resnet18", "pretrained", "must be a ViT with a class token"),
        ("vit_medium_patch16_gap_240", "random", "must be a ViT with a class token"),
        ("vit_small_patch16_18x2_224", "pretrained", "there is no model.safetensors"),
        ("test_vit", "missing.pth", "not `pretrained`, `random` or a file"),
        ("test_vit", "junk.safetensors", "does not load as weights of test_vit"),
        ("junk.safetensors", "pretrained", "set backbone.name to its timm architecture"),
        ("/no/such/folder", "pretrained", "neither a file, a folder nor a repository"),
        ("local-dir:no/folder", "pretrained", "no/folder is not a folder"),
    ],
)
def test_an_unusable_backbone_is_refused_with_the_reason_and_no_download(use, name, weights, message, cached):
    Path("junk.safetensors").write_text("junk")
    with pytest.raises(InputError, match=message):
        use(named(name, weights))


def test_checking_needs_no_published_weights_but_loading_does(cached):
    check_backbone(named("vit_tiny_patch16_224"))
    with pytest.raises(HubUnreachable):
        load_backbone(named("vit_tiny_patch16_224"))


def test_check_refuses_a_backbone_that_a_run_refuses(cached):
    with pytest.raises(InputError, match="must be a ViT with a class token"):
        check("cpg/digits", ["backbone.name=resnet18"])


def test_a_folder_named_as_in_timm_is_recorded_as_an_absolute_path(tmp_path):
    Path("vit").mkdir()
    assert load_config("cpg/digits", ["backbone.name=local-dir:vit"]).backbone.name == str(tmp_path / "vit")


def test_the_image_size_has_a_limit():
    with pytest.raises(ValidationError, match="2048"):
        BackboneSettings(image_size=4096)
