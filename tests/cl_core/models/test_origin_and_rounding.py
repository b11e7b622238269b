"""What is known of where a backbone's weights came from, and how its convolutions round."""

import json
import sys
from pathlib import Path

import pytest
import timm
import torch
from timm.models._hub import save_for_hf

import orchestration
from cl_core.models.loading import load_backbone
from cl_core.models.settings import BackboneSettings
from cl_core.precision import allowing_tf32
from tests.tiny import TINY


def test_convolutions_use_tf32_only_where_it_is_asked_for(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)  # PyTorch's default
    load_backbone(BackboneSettings(name="test_vit", weights="random", image_size=32))
    with allowing_tf32(True):
        assert torch.backends.cudnn.allow_tf32
        with allowing_tf32(False):
            assert not torch.backends.cudnn.allow_tf32
    assert not torch.backends.cudnn.allow_tf32


def test_a_run_records_the_hubs_revision_and_names_it_when_the_weights_move_on(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("cl_core.models.hub._download", lambda *_: None)

    def publish(revision):
        repository = Path("hub/models--owner--vit")
        (snapshot := repository / "snapshots" / revision).mkdir(parents=True)
        save_for_hf(timm.create_model("test_vit"), snapshot, safe_serialization=True)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(revision)

    settings = TINY | {"backbone.name": "owner/vit", "backbone.weights": "pretrained"}
    publish("a" * 40)
    orchestration.run("nearest-mean/digits", settings, name="a", no_ray=True)
    origin = json.loads(Path("runs/a/record.json").read_text())["backbone_origin"]
    assert origin == {"repository": "owner/vit", "revision": "a" * 40, "file": "model.safetensors"}
    publish("b" * 40)
    Path("runs/a/results.json").unlink()
    with pytest.raises(orchestration.InputError, match=f"model.safetensors of owner/vit@{'a' * 40}"):
        orchestration.resume("a")
