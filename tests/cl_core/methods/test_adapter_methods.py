"""InfLoRA, SD-LoRA, RanPAC, EASE, LAE and C-LN against plain statements of their formulas."""

import copy
from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import Ridge
from torch.testing import assert_close

from cl_core.errors import InputError
from cl_core.methods.adapters.ease import completed
from cl_core.methods.adapters.inflora import extended, free_directions
from cl_core.methods.adapters.ranpac import PENALTIES, held_out_errors
from cl_core.training.sequence import Listener, Next
from tests.cl_core.methods.rival_runs import IMAGES, copied, features_of, images_of, plain_features, scramble, started
from tests.shallow import shallow
from tests.tiny import KeepEverySnapshot, assert_identical, learned, tiny_config


def cos(a, b):
    return a @ b / (a.norm() * b.norm())


@pytest.mark.parametrize("name", ["inflora", "ranpac", "ssiat", "ease", "sd-lora", "lae", "c-ln"])
def test_new_modules_change_no_feature_and_training_changes_only_them(name):
    learner, method = started(name)
    plain, pretrained = plain_features(method.backbone.vit, IMAGES.images), copied(method.backbone)
    fresh, _ = started(name)
    fresh.model.add_task(fresh.scenario.tasks[0])
    assert_close(features_of(fresh.model.method)[:, :64], plain)

    learner.run(through_task=1)

    assert not torch.equal(features_of(method)[:, :64], plain)
    changed = {key for key, value in copied(method.backbone).items() if not torch.equal(value, pretrained[key])}
    assert changed == ({f"vit.blocks.{i}.attn.qkv.weight" for i in range(3)} if name == "inflora" else set())


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("ease", {"classifier": "gaussian"}, "features get wider"),
        ("lae", {"method.blocks": 4}, "only 3 blocks"),
        ("inflora", {"method.rank": 64}, "below the backbone's 64"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_training(name, changes, message):
    with pytest.raises(InputError, match=message):
        started(name, changes)


@pytest.mark.parametrize("name", ["ranpac", "ease", "slca"])
def test_within_a_task_the_training_head_scores_until_the_classifier_is_fitted(name):
    learner, method = started(name, {"train.evaluate_steps": 1})
    seen, listener = [], Listener()

    def compare(progress):
        features = features_of(method)
        head = method.heads if name == "slca" else method.head
        seen.append(torch.equal(*(score(features).diff().sign() for score in (method.scores, head))))
        method.train()
        return Next.CONTINUE

    listener.advanced = compare
    learner.run(listener, through_task=1)
    assert (seen, len(learner.progress.within_tasks)) == ([True, True], 2)


def test_infloras_update_reads_the_leading_new_inputs_and_no_old_one():
    learner, method = started("inflora")
    learner.run(through_task=1)
    bases, vit, inputs = dict(method.kept), copy.deepcopy(method.backbone.vit), []
    for block in vit.blocks:
        block.attn.register_forward_pre_hook(lambda _, x: inputs.append(x[0].flatten(0, 1)))
    vit(images_of(learner, 1).images)

    learner.run(through_task=2)

    for index, (x, A) in enumerate(zip(inputs, method.A, strict=True)):
        M = bases[f"basis.{index}"]
        leading = torch.linalg.svd((torch.eye(64) - M @ M.T) @ (x.T @ x / len(x))).U[:, :2]
        assert_close(A @ A.T, torch.eye(2).double() / 3)
        assert_close(A.T @ A, leading @ leading.T / 3)
        update = method.layers[index].weight - vit.blocks[index].attn.qkv.weight
        assert [bool(rows.any()) for rows in update.chunk(3)] == [False, True, True]
        assert M.shape[1] > 0
        assert (update @ M).abs().max() < 1e-9 * update.abs().max()


def test_merging_infloras_update_changes_no_feature():
    _, method = started("inflora")
    scramble(method.A, method.B)
    unmerged = features_of(method)
    with torch.no_grad():
        method.merge()
    assert_close(features_of(method), unmerged)
    assert_close(plain_features(method.backbone.vit, IMAGES.images), unmerged)


@pytest.mark.parametrize(
    ("old", "energy", "spare", "now"),
    [
        ([], 0.9, 1, [0, 1]),  # three would reach it, and the first task stops one short
        ([], 0.1, 1, [0]),
        ([1], 0.2, 1, [1]),
        ([1], 0.7, 1, [1, 0]),
        ([1], 0.9, 1, [1, 0, 2]),
        ([1], 0.999, 2, [1, 0, 2]),
    ],
)
def test_infloras_basis_grows_until_it_covers_the_energy(old, energy, spare, now):
    axes = torch.eye(5).double()
    products = torch.tensor([50, 30, 15, 4, 1]).double().sqrt().diag()
    assert_close(extended(products, axes[:, old], energy, spare), axes[:, now])


def test_infloras_directions_avoid_the_basis_even_if_the_task_has_no_other():
    basis = torch.linalg.qr(torch.randn(6, 3, generator=torch.Generator().manual_seed(0)).double()).Q
    vectors, _ = free_directions(basis @ basis.T, basis)
    assert_close(vectors.T @ basis, torch.zeros(3, 3).double())


def test_infloras_energy_rises_over_the_planned_tasks_and_then_stays(monkeypatch):
    energies = []
    monkeypatch.setattr(
        "cl_core.methods.adapters.inflora.extended", lambda _, M, energy, spare: energies.append(energy) or M
    )
    started("inflora", {"method.energy": 0.8, "method.planned_tasks": 2})[0].run()
    assert energies[::3] == pytest.approx([0.8, 0.9, 0.9])


def test_sd_lora_adds_the_newest_update_and_the_directions_of_old_ones():
    learner, method = started("sd-lora")
    for task in learner.scenario.tasks:
        learner.model.add_task(task)
        assert method.magnitudes.tolist() == pytest.approx([0.8] * (task.index + 1))
        scramble(method.B[-1], method.magnitudes)
    vit = copy.deepcopy(method.backbone.vit)
    for task, (alpha, all_A, all_B) in enumerate(zip(method.magnitudes, method.A, method.B, strict=True)):
        for block, As, Bs in zip(vit.blocks, all_A, all_B, strict=True):
            for rows, A, B in zip((slice(64), slice(128, None)), As, Bs, strict=True):
                block.attn.qkv.weight[rows] += (alpha * B @ A / (1 if task == 2 else B.norm() * A.norm())).detach()
    merged = plain_features(vit, IMAGES.images)
    assert_close(features_of(method), merged)

    method.B[0].mul_(7)
    assert_close(features_of(method), merged)

    method.cross_entropy(method.train()(IMAGES).features, IMAGES.labels + 4).sum().backward()
    reached = {name for name, parameter in method.named_parameters() if parameter.grad is not None}
    assert reached == {"A.2", "B.2", "magnitudes", "heads.layers.2.weight", "heads.layers.2.bias"}
    assert method.magnitudes.grad.all()


def test_the_scratch_head_scores_by_scaled_cosines_within_the_task():
    learner, method = started("ease", {"method.head_scale": 3})
    for task in learner.scenario.tasks[:2]:
        learner.model.add_task(task)
    features = features_of(method)[:, :64]
    logits = torch.stack([torch.stack([3 * cos(f, w) for w in method.head.weight]) for f in features])
    assert_close(method.cross_entropy(features, IMAGES.labels + 2), -logits.log_softmax(1)[range(6), IMAGES.labels])


@pytest.mark.parametrize("domains", [False, True])
def test_ranpac_is_one_ridge_fit_to_all_tasks_under_the_first_tasks_adapters(domains, monkeypatch):
    monkeypatch.setattr("cl_core.methods.adapters.first_task.MOST_AT_ONCE", 10)
    learner, method = started("ranpac", {"method.width": 30}, domains)
    learner.run(through_task=1)
    first = features_of(method)
    learner.run()
    assert_identical(features_of(method), first)

    batches = [images_of(learner, task) for task in range(3)]
    hidden = torch.cat([features_of(method, batch) for batch in batches]).mm(method.projection).relu()
    targets = F.one_hot(torch.cat([batch.labels for batch in batches]))
    ridge = Ridge(method.report().metrics["ridge_penalty"], fit_intercept=False, solver="svd").fit(hidden, targets)
    expected = torch.tensor(ridge.predict((first @ method.projection).relu()))
    assert_close(method.scores(first) * 0.1, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("width", [0, 30])
def test_ranpac_without_adapters_is_a_ridge_fit_to_the_pretrained_features(width):
    config = tiny_config(shallow() | {"train.precision": "float64", "method.width": width}, "ranpac-no-adapters/digits")
    learner = learned(config)
    method, batches = learner.model.method, [images_of(learner, task) for task in range(3)]
    assert (learner.progress.steps, learner.model.trained_parameters) == ([0, 0, 0], 0)

    features = plain_features(method.backbone.vit, torch.cat([batch.images for batch in batches]))
    hidden = features.mm(method.projection).relu() if width else features
    targets = F.one_hot(torch.cat([batch.labels for batch in batches]))
    ridge = Ridge(method.report().metrics["ridge_penalty"], fit_intercept=False, solver="svd").fit(hidden, targets)
    assert_close(method.scores(features) * 0.1, torch.tensor(ridge.predict(hidden)), rtol=1e-4, atol=1e-4)

    learner.model.remove_classes([1])
    assert method.scores(features).isfinite().all(0).tolist() == [True, False, True, True, True, True]


@pytest.mark.parametrize("units", [7, 50])
def test_ranpac_takes_the_penalty_with_the_least_held_out_error(units, monkeypatch):
    random = np.random.default_rng(0)
    hidden, targets = random.normal(size=(20, units)), random.normal(size=(20, 3))
    fits = (Ridge(penalty, fit_intercept=False).fit(hidden[:16], targets[:16]) for penalty in PENALTIES)
    expected = [((fit.predict(hidden[16:]) - targets[16:]) ** 2).sum() for fit in fits]
    assert held_out_errors(torch.tensor(hidden), torch.tensor(targets)).tolist() == pytest.approx(expected)

    monkeypatch.setattr("cl_core.methods.adapters.ranpac.held_out_errors", lambda *_: (torch.arange(17) - 11).abs())
    learner, method = started("ranpac")
    learner.run(through_task=1)
    assert method.report().metrics == {"ridge_penalty": 1000}


def test_ranpac_fits_far_more_units_than_images_at_the_least_penalty(monkeypatch):
    monkeypatch.setattr("cl_core.methods.adapters.ranpac.held_out_errors", lambda *_: torch.arange(17))
    learner, method = started("ranpac", {"method.width": 300})
    learner.run(through_task=1)
    batch = images_of(learner, 0)
    assert_identical(method.scores(features_of(method, batch)).argmax(1), batch.labels)


def test_ease_scores_by_measured_and_synthesised_prototypes():
    learner, method = started("ease", {"train.lr": 20})
    learner.run(through_task=1)
    first = features_of(method)
    learner.run()
    features = features_of(method)
    assert_identical(features[:, :64], first)

    P = {}
    for task in range(3):
        batch = images_of(learner, task)
        for c in (2 * task, 2 * task + 1):
            means = features_of(method, batch)[batch.labels == c].mean(0).view(3, 64)
            P |= {(c, j): means[j] for j in range(task + 1)}
    for c in range(4):
        for j in range(c // 2 + 1, 3):
            w = torch.stack([cos(P[c, c // 2], P[d, c // 2]) for d in range(2 * j, 6)]).softmax(0)
            P[c, j] = sum(share * P[d, j] for share, d in zip(w, range(2 * j, 6), strict=True))
    expected = [
        [sum((1 if j == c // 2 else 0.1 / 2) * cos(f[j], P[c, j]) for j in range(3)) for c in range(6)]
        for f in features.view(-1, 3, 64)
    ]
    assert not torch.allclose(features[:, :64], features[:, 64:128], atol=1e-3)
    assert_close(method.scores(features) * 0.1, torch.tensor(expected))


def test_with_one_donor_eases_synthesised_prototype_is_the_donors():
    old, donor = torch.rand(2, 1, 4), torch.rand(1, 2, 4)
    assert_close(completed([old, donor], 0), torch.cat([old, donor[:, 1:].expand(2, 1, 4)], dim=1))


def test_without_the_other_sets_eases_old_scores_stay():
    learner, method = started("ease", {"method.others": 0})
    learner.run(through_task=1)
    before = method.scores(features_of(method))
    learner.run(through_task=2)
    assert_close(method.scores(features_of(method))[:, :2], before)


def test_laes_adapters_wait_for_the_head_and_the_slow_set_follows_every_step():
    learner, _ = started("lae", {"train.epochs": 5, "train.batch_size": 14, "method.decay": 0.9})
    learner.run(listener := KeepEverySnapshot(), through_task=1)
    method, states = learner.model.method, []
    slow = copied(method.live)
    listener.checkpoint = lambda snapshot: (
        snapshot.progress.step and states.append((copied(method.live), copied(method.slow)))
    )
    learner.run(listener)

    lives = [slow, *(live for live, _ in states)]
    moved = [not torch.equal(a["0.gain"], b["0.gain"]) for a, b in pairwise(lives)]
    assert moved == [False, False, False, True, True] * 2
    for step, (live, found) in enumerate(states):
        slow = {name: 0.9 * slow[name] + 0.1 * live[name] for name in slow}
        assert_close(found, slow)
        if step % 5 < 3:
            assert_identical(live, lives[step])


def test_lae_scores_by_the_larger_probability_of_two_sets_beside_the_attention():
    learner, method = started("lae")
    learner.model.add_task(learner.scenario.tasks[0])
    scramble(*method.live.parameters())
    learner.model.add_task(learner.scenario.tasks[1])
    scramble(*method.heads.parameters())

    def probabilities(adapters):
        vit = method.backbone.vit
        x = method.backbone.embed(IMAGES.images)
        for block, adapter in zip(vit.blocks, [*adapters, None], strict=True):
            u = block.norm1(x)
            x = x + block.attn(u) + (adapter.gain * adapter[3](F.gelu(adapter[0](u))) if adapter else 0)
            x = x + block.mlp(block.norm2(x))
        return F.linear(vit.norm(x)[:, 0], *method.heads.rows()).softmax(1)

    assert_close(method.scores(features_of(method)).exp(), probabilities(method.live))
    scramble(*method.live.parameters())
    expected = torch.maximum(probabilities(method.live), probabilities(method.slow))
    assert_close(method.scores(features_of(method)).exp(), expected)


def test_c_ln_runs_each_image_with_the_norms_of_its_nearest_key():
    learner, method = started("c-ln")
    queries, by_task = plain_features(method.backbone.vit, IMAGES.images), []
    for task in learner.scenario.tasks[:2]:
        learner.model.add_task(task)
        assert_identical(method.changes[-1], method.changes[0])
        scramble(method.changes[-1])
        method.keys[-1].data = queries[task.index] * (1 + task.index)
        vit = copy.deepcopy(method.backbone.vit)
        norms = [module for module in vit.modules() if isinstance(module, torch.nn.LayerNorm)]
        for norm, (gain, shift) in zip(norms, method.changes[-1].detach(), strict=True):
            norm.weight += gain
            norm.bias += shift
        by_task.append(plain_features(vit, IMAGES.images))

    chosen = [int(cos(query, queries[1]) > cos(query, queries[0])) for query in queries]
    assert set(chosen) == {0, 1}
    assert_close(features_of(method), torch.stack([by_task[task][image] for image, task in enumerate(chosen)]))


def test_each_of_c_lns_stages_trains_its_own_part():
    learner, method = started("c-ln", {"train.batch_size": 14})
    learner.run(through_task=1)
    states = []
    method.begin_stage = lambda *_: states.append(copied(method))
    learner.run(through_task=2)
    states.append(copied(method))

    changed = [{name for name in a if not torch.equal(a[name], b[name])} for a, b in pairwise(states)]
    head = {"heads.layers.1.weight", "heads.layers.1.bias"}
    assert changed == [{"keys.1"}, {"changes.1", "scratch.weight", "scratch.bias"}, head]
    queries = plain_features(method.backbone.vit, images_of(learner, 1).images)
    before, after = (torch.stack([cos(query, state["keys.1"]) for query in queries]).mean() for state in states[:2])
    assert learner.progress.losses["pull"][3] == pytest.approx(1 - before.item())
    assert after > before
