"""CPG against the outputs of its authors' program."""

from functools import partial

import pytest
import torch
from timm.models import VisionTransformer

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task
from cl_core.methods.cpg.method import CPG
from cl_core.methods.cpg.null_space import decompose, null_projector, protected_rank, relax
from cl_core.methods.cpg.routing import imbalance
from cl_core.methods.cpg.settings import CPGSettings
from cl_core.models.backbone import Backbone
from cl_core.training.settings import TrainSettings
from cl_core.training.step import TaskOptimizer
from tests.shared_data import reference, reference_backbone

assert_close = partial(torch.testing.assert_close, atol=1e-5, rtol=0, check_dtype=False)
SETTINGS = CPGSettings(name="cpg", experts=6, top_k=2)


def test_features_routing_balance_and_gradients_agree():
    expected = reference("cpg-forward")
    method = CPG(SETTINGS, reference_backbone(expected), 1)
    method.load_state_dict({"routers": expected["routers"], "experts": expected["experts"]})

    output = method(Batch(expected["images"], torch.zeros(6)))
    (output.features * expected["probe"]).sum().backward()

    assert_close(output.features, expected["features"])
    assert_close(output.terms["importance"].transpose(0, 1), expected["mixture"])
    assert_close(imbalance(output.terms["importance"].sum(0), output.terms["load"].sum(0)), expected["balance"])
    assert_close(method.routers.grad, expected["grad_routers"])
    assert_close(method.experts.grad, expected["grad_experts"])


@pytest.mark.parametrize("case", ["gates36", "decay36", "decay128", "dominant160", "edge8"])
def test_projectors_agree(case):
    expected = reference("cpg-projector")
    (spectrum,), (directions,) = decompose(expected[f"{case}.cov"].double()[None])
    ranks = [protected_rank(spectrum, rule, expected[f"{case}.alpha"].item(), 1) for rule in ("knee", "alpha-released")]
    knee, alpha = (null_projector(directions, rank, unit_norm=True) for rank in ranks)

    assert [len(spectrum) - rank for rank in ranks] == expected[f"{case}.nullity"].tolist()
    assert_close(knee, expected[f"{case}.h_knee"])
    assert_close(alpha, expected[f"{case}.h_alpha"])
    assert_close(relax(knee, 0.99), expected[f"{case}.mixed"])


def test_knees_of_full_size_spectra_agree():
    expected = reference("cpg-projector")
    ranks = [protected_rank(spectrum, "knee", 1, 1) for spectrum in expected["spectra768"].double().numpy()]
    assert [768 - rank for rank in ranks] == expected["nullity768"].tolist()


def test_projected_adam_steps_agree():
    expected = reference("cpg-step")
    vit = VisionTransformer(img_size=16, patch_size=4, embed_dim=32, depth=1, num_heads=4, num_classes=0)
    method = CPG(SETTINGS, Backbone(vit, 16, (0, 0, 0), (1, 1, 1)), 1)
    method.add_task(Task(0, range(5), {}))
    parameters = {"router": method.routers, "experts": method.experts, "head": method.heads.layers[0].weight}
    for name, parameter in parameters.items():
        parameter.data.copy_(expected[f"{name}.start"])
    for part, name in (("routers", "router"), ("experts", "experts")):
        method.kept |= {f"covariance.{part}": torch.empty(0), f"projector.{part}": expected[f"{name}.h"][None]}
    optimizer = TaskOptimizer(method, TrainSettings(lr=0.01, weight_decay=5e-5))

    for step in range(3):
        for name, parameter in parameters.items():
            parameter.grad = expected[f"{name}.grads"][step].view_as(parameter).clone()
        optimizer.update(0.01)
        for name, parameter in parameters.items():
            assert_close(parameter.detach(), expected[f"{name}.after"][step].view_as(parameter), atol=1e-6)
