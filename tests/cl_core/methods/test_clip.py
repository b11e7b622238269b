"""CLIP-CPG against open_clip's own forward pass, on a small random model."""

import json

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch.testing import assert_close

from cl_core.classifiers.replay import draw, fit_gaussians, moments
from cl_core.data.batches import Batch
from cl_core.errors import InputError
from cl_core.methods.clip.text_head import TextHead, refined_projection
from cl_core.models.clip import ClipModel
from cl_core.models.loading import backbone_fingerprint, load_backbone
from cl_core.models.settings import BackboneSettings
from cl_core.seeding import seeded
from tests.cl_core.methods.cases import NEEDS, TINY_CLIP
from tests.tiny import KeepEverySnapshot, assert_identical, learned, learner_for, tiny_config


@pytest.fixture(autouse=True)
def _seeded():
    with seeded("clip"):
        yield


def saved_clip(folder, quick_gelu=True):
    """open_clip's model with every weight perturbed, so that no norm or bias can be mixed up unnoticed."""
    import open_clip

    config = json.loads((TINY_CLIP / "open_clip_config.json").read_text())
    config["model_cfg"]["quick_gelu"] = quick_gelu
    clip = open_clip.CLIP(**config["model_cfg"]).requires_grad_(False).eval()
    for parameter in clip.parameters():
        parameter += 0.1 * torch.randn_like(parameter)
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    save_file(clip.state_dict(), folder / "open_clip_model.safetensors")
    return clip


def clip_config(changes=None, method="clip-cpg"):
    return tiny_config(NEEDS[method] | (changes or {}), f"{method}/digits")


@pytest.mark.parametrize("quick_gelu", [True, False])
def test_without_prompts_the_scores_are_open_clips_own(tmp_path, quick_gelu):
    import open_clip

    clip, images = saved_clip(tmp_path, quick_gelu), torch.randn(5, 3, 32, 32)
    untrained = {"train.lr": 1e-12, "train.epochs": 1, "method.refine": False, "method.templates": []}
    changes = {"backbone.name": str(tmp_path), "backbone.weights": "pretrained"} | untrained
    learner = learned(tiny_config(changes, "clip-cpg/digits"))

    texts = []
    for name in learner.scenario.class_texts:
        sentences = [template(name) for template in open_clip.OPENAI_IMAGENET_TEMPLATES]
        texts.append(clip.encode_text(open_clip.tokenize(sentences, 16), normalize=True).mean(0))
    expected = clip.logit_scale.exp() * clip.encode_image(images, normalize=True) @ F.normalize(torch.stack(texts)).T
    assert_close(learner.model.method.scores(learner.model.backbone(images)), expected, atol=1e-4, rtol=0)
    assert learner.model.backbone.mean == open_clip.OPENAI_DATASET_MEAN


def test_prompts_act_as_extra_tokens_in_open_clips_own_blocks(tmp_path):
    visual, images = saved_clip(tmp_path).visual, torch.randn(5, 3, 32, 32)
    config = clip_config({"backbone.name": str(tmp_path), "backbone.weights": "pretrained"}, "clip-vpt")
    method = learner_for(config).model.method
    for block, prompt in zip(visual.transformer.resblocks, method.experts, strict=True):
        block.register_forward_pre_hook(lambda _, args, p=prompt: torch.cat([args[0], p.expand(5, -1, -1)], dim=1))
        block.register_forward_hook(lambda _, args, output: output[:, : -config.method.length])

    features = method(Batch(images, torch.zeros(5))).features

    assert_close(features @ method.heads.projection, visual(images), atol=1e-5, rtol=0)


def test_training_is_among_the_newest_tasks_names_only():
    head = TextHead(torch.eye(2), torch.tensor(10.0).log())
    head.add(range(2))
    head.add(range(2, 4))
    head.texts.copy_(torch.tensor([[1, 0], [0, 1], [-1, 0], [0.6, 0.8]]))

    assert_close(head(torch.tensor([[3.0, 4.0]])), torch.tensor([[6.0, 8, -6, 10]]))
    assert_close(head.newest(torch.tensor([[3.0, 4.0]])), torch.tensor([[-6.0, 10]]))


def test_drawn_features_have_their_classs_mean_and_covariance():
    features = torch.randn(21, 3).double() @ torch.randn(3, 3).double()
    labels = torch.tensor([4] * 20 + [6])
    gaussians = fit_gaussians(moments(features, labels, range(4, 7)), range(4, 7), torch.float64)
    expected = {4: features[:20].T.cov() + 1e-4 * torch.eye(3), 6: 1e-4 * torch.eye(3).double()}

    drawn, drawn_labels = draw([gaussians], 40_000)

    assert gaussians.labels.tolist() == [4, 6]
    assert_close(gaussians.factors @ gaussians.factors.mT, torch.stack(list(expected.values())))
    for label, covariance in expected.items():
        rows, variance = drawn[drawn_labels == label], covariance.max().item()
        assert_close(rows.mean(0), features[labels == label].mean(0), atol=0.03 * variance**0.5, rtol=0)
        assert_close(rows.T.cov(), covariance, atol=0.03 * variance, rtol=0)


def test_refinement_is_sgd_with_momentum_on_the_projection_alone():
    head, features, labels = TextHead(torch.randn(4, 2), torch.tensor(3.0)), torch.randn(9, 4), torch.arange(9) % 3
    head.add(range(3))
    head.texts.copy_(F.normalize(torch.randn(3, 2)))
    projection, velocity = head.projection.detach().clone().requires_grad_(), 0
    for _ in range(5):
        logits = head.log_scale.exp() * F.cosine_similarity((features @ projection)[:, None], head.texts, dim=-1)
        (gradient,) = torch.autograd.grad(F.cross_entropy(logits, labels), projection)
        velocity = 0.9 * velocity + gradient + 1e-4 * projection
        projection = projection - 1e-3 * velocity

    assert_close(refined_projection(head, [(features, labels)] * 5, temperature=1), {"projection": projection})


@pytest.mark.parametrize("refine", [True, False])
def test_the_projection_and_scale_keep_training_and_only_refinement_moves_them_after_a_task(refine):
    listener = KeepEverySnapshot()
    config = (
        clip_config()
        if refine
        else tiny_config({"backbone.name": TINY_CLIP, "method.refine": False}, "clip-cpg/digits")
    )
    learner_for(config).run(listener, through_task=2)
    states = {(s.progress.task, s.progress.step): s.part("method") for s in listener.snapshots}
    before, trained, after = states[1, 0], states[1, 6], states[2, 0]

    assert not any(torch.equal(before[name], trained[name]) for name in ("heads.projection", "heads.log_scale"))
    assert torch.equal(trained["heads.projection"], after["heads.projection"]) != refine
    assert_identical(after["heads.log_scale"], trained["heads.log_scale"])
    assert_identical(after["heads.texts"][:2], before["heads.texts"])
    assert sorted(after[name].tolist() for name in after if name.endswith(".labels")) == [[0, 1], [2, 3]] * refine
    assert "kept.covariance.routers" in after


def test_a_tag_names_its_repository_and_its_activation(monkeypatch):
    monkeypatch.setattr("cl_core.models.architecture.find_file", lambda repository, names: f"{repository}/{names[0]}")
    model = ClipModel(name := "open_clip:ViT-B-16.openai")
    assert model.find_weights(name, "pretrained") == "timm/vit_base_patch16_clip_224.openai/open_clip_model.safetensors"
    assert model.config["quick_gelu"]


def test_a_weights_file_loads_at_another_image_size_and_has_a_fingerprint(tmp_path):
    clip = saved_clip(tmp_path)
    settings = BackboneSettings(name=str(TINY_CLIP), weights="open_clip_model.safetensors", image_size=40)

    backbone = load_backbone(settings)

    assert backbone(torch.zeros(1, 3, 40, 40)).shape == (1, 32)
    assert_identical(backbone.text_side.projection, clip.visual.proj.data)
    assert backbone_fingerprint(settings) == backbone_fingerprint(BackboneSettings(name=str(tmp_path))) != "random"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"backbone.name": "test_vit"}, "clip-cpg needs CLIP's text tower"),
        ({"backbone.name": "open_clip:ViT-Q"}, "open_clip has no ViT-Q"),
        ({"backbone.name": "open_clip:ViT-B-16.opnai"}, "the tags of ViT-B-16 are: openai, "),
        ({"backbone.name": "open_clip:RN50.openai"}, "not a ViT of OpenAI's design"),
        ({"backbone.name": "open_clip:ViT-B-16-SigLIP"}, "not a ViT of OpenAI's design"),
        ({"backbone.weights": "pretrained"}, "there is no open_clip_model.safetensors"),
        ({"backbone.weights": "missing.bin"}, "not `pretrained`, `random` or a file"),
        ({"backbone.weights": __file__}, "does not load as weights of this CLIP model"),
        ({"method.templates": ["a photo"]}, "each have one {} for the class name"),
        ({"method.refine": False}, "would be ignored, because method.refine is off"),
    ],
)
def test_bad_settings_are_refused_with_their_cause(changes, message):
    with pytest.raises(InputError, match=message):
        learner_for(clip_config(changes))
