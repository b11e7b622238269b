import numpy as np
import pytest
import torch

from cl_core.data.batches import Batch
from cl_core.data.transforms import Transform
from cl_core.methods.cpg.null_space import NOISE_FLOOR, protected_rank
from cl_core.methods.cpg.routing import route, smooth_load
from tests.tiny import assert_identical, learned, learner_for, tiny_config

EXACT = {"method.noise": False, "train.precision": "float64", "method.top_k": 2, "train.lr": 0.05}
EXACT_NULL_SPACE = {"method.eta": 1, "method.threshold": "energy", "method.energy": 1, "method.scaling": "projector"}


def training_images(learner, task):
    transform = Transform(learner.experiment.images, 32)
    rows = learner.scenario.tasks[task].rows["train"]
    pixels = torch.stack([transform(learner.scenario.table.images.open(row)) for row in rows])
    backbone = learner.model.backbone
    mean, std = (torch.tensor(values).double().view(3, 1, 1) for values in (backbone.mean, backbone.std))
    return Batch((pixels.double() / 255 - mean) / std, torch.zeros(len(rows)))


@torch.no_grad()
def prompts(method, batch):
    return torch.einsum("nbm,bmld->nbld", method.trace(batch)[1]["mixture"], method.experts)


def drift_and_learning(changes):
    """How far a second task moves the first task's prompts, and how far it moves routers and experts."""
    learner = learner_for(tiny_config(EXACT | changes))
    method, old_images = learner.model.method, training_images(learner, 0)
    # From zero, a random ViT's gates differ so little that real directions lie below the noise floor.
    method.routers.data.normal_(std=3, generator=torch.Generator().manual_seed(0))
    learner.run(through_task=1)
    spectra = torch.cat([torch.linalg.svdvals(c) / torch.linalg.svdvals(c)[:, :1] for c in method.kept.values()], dim=1)
    assert not ((spectra > 1e-14) & (spectra <= NOISE_FLOOR)).any(), "the null space is not exact"

    before, start = prompts(method, old_images), [part.detach().clone() for part in (method.routers, method.experts)]
    learner.run(through_task=2)
    learning = min((method.routers - start[0]).abs().max(), (method.experts - start[1]).abs().max())
    return (prompts(method, old_images) - before).abs().max(), learning


def test_old_prompts_are_unchanged_when_eta_is_one():
    drift, learning = drift_and_learning(EXACT_NULL_SPACE)
    assert drift < 1e-9
    assert learning > 0.01


@pytest.mark.parametrize(
    "changes",
    [
        {"method.project_routers": False, "method.project_experts": False},
        EXACT_NULL_SPACE | {"method.project_routers": False},
        {"method.threshold": "energy", "method.energy": 1, "method.project_experts": False},
        EXACT_NULL_SPACE | {"method.eta": 0.99},
        EXACT_NULL_SPACE | {"method.project": "gradient"},
    ],
    ids=["no projection", "experts only", "routers only", "eta below one", "gradient instead of step"],
)
def test_old_prompts_move_without_the_whole_projection(changes):
    assert drift_and_learning(changes)[0] > 1e-4


def test_covariances_are_sums_over_every_image_of_every_task():
    learner = learner_for(tiny_config(EXACT))
    method, expected = learner.model.method, {"routers": 0, "experts": 0}
    for task in range(2):
        learner.run(through_task=task + 1)
        for image in training_images(learner, task).split(1):
            routing = method.trace(image)[1]
            for part, name in (("routers", "input"), ("experts", "mixture")):
                expected[part] += torch.stack([torch.outer(row, row) for row in routing[name][0].detach()])
    torch.testing.assert_close(method.kept, {f"covariance.{part}": total for part, total in expected.items()})


def test_old_heads_and_the_backbone_stay_bit_identical_under_weight_decay():
    learner = learner_for(tiny_config({"train.weight_decay": 0.1}))
    method = learner.model.method
    backbone = {name: value.clone() for name, value in method.backbone.state_dict().items()}
    learner.run(through_task=1)
    head = {name: value.clone() for name, value in method.heads.layers[0].state_dict().items()}
    learner.run()
    assert_identical(method.heads.layers[0].state_dict(), head)
    assert_identical(method.backbone.state_dict(), backbone)
    assert not any("backbone" in name for name in learner.snapshot().tensors)


@pytest.mark.parametrize(("scaling", "length"), [("projector", 1), ("frobenius", 33**-0.5)])
def test_scaling_decides_the_length_of_a_free_step(scaling, length):
    config = tiny_config(EXACT | EXACT_NULL_SPACE | {"method.scaling": scaling, "method.eta": 0.9, "method.blocks": 1})
    learner = learner_for(config)
    method = learner.model.method
    used = torch.diag(torch.tensor([3.0, 2, 1] + [0] * 33)).double()[None]
    method.kept = {"covariance.experts": used}
    method.begin_task(learner.scenario.tasks[1], learner.collectives)
    expected = torch.tensor([0.1] * 3 + [0.9 * length + 0.1] * 33, dtype=torch.float64)
    torch.testing.assert_close(method.kept["projector.experts"][0], expected.diag())


@pytest.mark.parametrize(
    ("rule", "alpha", "energy", "rank"),
    [
        ("knee", 1, 1, 2),
        ("alpha", 10, 1, 3),  # values below 10 × 0.5 are free, and 5 is not below
        ("alpha", 1000, 1, 0),
        ("alpha-released", 10, 1, 5),  # the smallest value is zero, so only zeros are free
        ("energy", 1, 0.5, 1),
        ("energy", 1, 0.95, 3),
        ("energy", 1, 1, 5),
    ],
)
def test_threshold_rules_on_a_hand_worked_spectrum(rule, alpha, energy, rank):
    assert protected_rank(np.array([52, 40, 5, 2.5, 0.5, 1e-14, 0]), rule, alpha, energy) == rank


@pytest.mark.parametrize("rule", ["knee", "alpha", "alpha-released", "energy"])
def test_rounding_noise_is_never_protected(rule):
    noise = np.sort(np.random.default_rng(0).uniform(0, 1e-13, 767))[::-1]
    assert protected_rank(np.concatenate([[1.0], noise]), rule, 1, 1) == 1


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"method.threshold": "alpha"}, "protects nothing"),
        ({"method.threshold": "energy", "method.energy": 1, "method.experts": 2}, "leaves no room to learn"),
    ],
)
def test_a_null_space_that_is_everything_or_empty_is_warned_of(changes, warning):
    learner = learner_for(tiny_config(EXACT | changes))
    learner.run(through_task=1)
    assert any(warning in text for text in learner.model.method.report().warnings)


def test_tied_gates_choose_the_lowest_experts_despite_rounding():
    mixture, _ = route(torch.tensor([[0, 1e-12, 0, 2e-12, 1.0]], dtype=torch.float64), top_k=3)
    assert mixture[0].nonzero().flatten().tolist() == [0, 1, 4]


def test_the_smooth_load_is_the_chance_of_being_chosen_when_one_noise_is_redrawn():
    generator = torch.Generator().manual_seed(0)
    clean, deviation = torch.randn(1, 5, generator=generator), torch.rand(1, 5, generator=generator) + 0.5
    noisy = clean + deviation * torch.randn(1, 5, generator=generator)
    load = smooth_load(clean, noisy, deviation, route(noisy, 2)[1], 2)
    for expert in range(5):
        redrawn = noisy.repeat(100_000, 1)
        redrawn[:, expert] = clean[0, expert] + deviation[0, expert] * torch.randn(100_000, generator=generator)
        chosen = (redrawn > redrawn[:, [expert]]).sum(1) < 2
        assert load[0, expert].item() == pytest.approx(chosen.float().mean().item(), abs=0.006)


def test_noise_acts_in_training_only_and_follows_the_image():
    method = learned(tiny_config(EXACT | {"method.noise": True})).model.method
    images = torch.ones(3, 3, 32, 32, dtype=torch.float64)
    batch = Batch(images, torch.zeros(3), seeds=(1, 2, 1))
    noisy, quiet = method.train()(batch).terms["importance"], method.eval()(batch).terms["importance"]
    torch.testing.assert_close(noisy[0], noisy[2])
    assert not torch.allclose(noisy[0], noisy[1])
    torch.testing.assert_close(quiet[0], quiet[1])
    assert method.noise_routers.abs().max() > 0


def test_the_baseline_is_one_prompt_with_no_router():
    by_name, by_switch = learned(tiny_config(recipe="vpt/digits")), learned(tiny_config({"method.mixture": False}))
    assert_identical(by_name.snapshot().tensors, by_switch.snapshot().tensors)
    assert by_name.model.method.experts.shape[1] == 1
    assert not any("router" in name or "covariance" in name for name in by_name.snapshot().tensors)
