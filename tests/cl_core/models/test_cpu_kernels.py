import pytest
import timm
import torch

from cl_core.models import cpu_kernels
from cl_core.models.backbone import Backbone
from cl_core.models.block import Prefix


def wide_backbone():
    torch.manual_seed(0)
    vit = timm.create_model("vit_tiny_patch16_224", img_size=48, depth=2, num_classes=0)
    for parameter in vit.parameters():  # biases start at zero, which would hide their being dropped
        parameter.data += 0.05 * torch.randn_like(parameter)
    return Backbone(vit, 48, (0.5,) * 3, (0.5,) * 3)


def error(found, expected):
    return ((found - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 0.04)])
def test_features_and_two_orders_of_gradients_are_those_of_timm(bf16, tolerance):
    backbone, images = wide_backbone(), torch.randn(3, 3, 48, 48, requires_grad=True)
    backbone.bf16, direction = bf16, torch.randn(3, 192)

    def results(forward):
        features = forward(images)
        (first,) = torch.autograd.grad((features * direction).sum(), images)
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            (again,) = torch.autograd.grad((forward(images) * direction).sum(), images, create_graph=True)
        return features, first, *torch.autograd.grad(again.square().sum(), images)

    for found, expected in zip(results(backbone), results(backbone.vit), strict=True):
        assert error(found, expected) < tolerance


def test_a_layer_that_trains_gets_its_gradient():
    backbone, images = wide_backbone(), torch.randn(2, 3, 48, 48)
    layer = backbone.vit.blocks[0].mlp.fc1.requires_grad_()
    ours, plain = (torch.autograd.grad(run(images)[:, 0].sum(), layer.weight)[0] for run in (backbone, backbone.vit))
    assert error(ours, plain) < 1e-5


@torch.no_grad()
def test_a_weight_that_is_changed_without_a_trace_is_used_at_once():
    backbone, images = wide_backbone(), torch.randn(2, 3, 48, 48)
    backbone(images)
    backbone.vit.blocks[0].mlp.fc1.weight.data.mul_(2)
    assert error(backbone(images), backbone.vit(images)) < 1e-5


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("as_prefix", [False, True])
def test_chunks_give_each_image_its_own_prompt(monkeypatch, rows, as_prefix):
    backbone, images, prompt = wide_backbone(), torch.randn(5, 3, 48, 48), torch.randn(rows, 2, 192)
    prompt = Prefix(prompt, -prompt) if as_prefix else prompt
    whole = backbone(images, lambda *_: prompt)
    monkeypatch.setattr(cpu_kernels, "TOKENS_AT_ONCE", 2 * backbone.own_tokens)
    with torch.no_grad():
        assert error(backbone(images, lambda *_: prompt), whole) < 1e-5
