"""CLIP-CPG against its authors' code, from the class names on."""

import json

import torch
from safetensors.torch import save_file

from cl_core.methods.clip import text_head
from cl_core.training.state import part_of
from tests.parity.harness import assert_repeats, learner_with, stored

MODEL = {
    "embed_dim": 12,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 8, "patch_size": 4, "layers": 3, "width": 16, "head_width": 8},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 2, "layers": 1},
}
SETTINGS = {
    "method.name": "clip-cpg",
    "method.experts": 8,
    "method.top_k": 3,
    "method.templates": ["a photo of a {}.", "{}, drawn in ink", "The number {}!"],
    "method.projection_bias": True,
    "method.refine_redraw": True,
    "method.refine_nesterov": True,
    "method.refine_samples": 8,
    "method.refine_epochs": 5,
    "train.epochs": 10,
    "train.lr": 0.001,
    "train.lr_drops": [0.4, 0.7],
    "train.weight_decay": 5e-5,
}


def save_clip(folder):
    """The run stores the embeddings of only those tokens that it used. The others become zero."""
    official, text = stored("clip-cpg"), MODEL["text_cfg"]
    weights, embedding = part_of(official, "clip"), torch.zeros(text["vocab_size"], text["width"])
    embedding[official["tokens"]] = weights["token_embedding.weight"]
    save_file(weights | {"token_embedding.weight": embedding}, folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": MODEL}))


def test_clip_cpg_repeats_the_official_run(tmp_path, monkeypatch):
    save_clip(tmp_path)
    monkeypatch.setattr(text_head, "_BATCH_SIZE", 8)  # officially, as many as a class has draws
    learner = learner_with(SETTINGS | {"backbone.name": str(tmp_path)})
    learner.model.method.text_side.tower.double()  # it is no submodule, so train.precision does not reach it
    assert_repeats("clip-cpg", learner)
