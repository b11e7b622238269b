"""SLCA, SSIAT, EWC and LwF against plain statements of their formulas."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cl_core.classifiers.replay import Gaussians
from cl_core.methods.adapters.ssiat import shifted_means
from cl_core.methods.finetuning.slca import normalized_logits
from cl_core.methods.shared.alignment import aligned, kept_gaussians
from cl_core.methods.shared.settings import AlignmentSettings
from tests.cl_core.methods.cases import NEEDS
from tests.cl_core.methods.rival_runs import IMAGES, copied, features_of, images_of, plain_features, scramble, started
from tests.tiny import assert_identical


def test_the_backbone_learns_at_a_hundredth_of_the_heads_rate():
    changes = {"train.batch_size": 14, "train.lr": 0.01, "train.weight_decay": 0, "method.backbone_lr_scale": 0.01}
    learner, method = started("slca", changes | {"train.optimizer": "sgd"})
    before = []
    method.begin_stage = lambda *_: before.append(copy.deepcopy((method.backbone.vit, method.heads.layers[0])))
    learner.run(through_task=1)

    (vit, head), batch = before[0], images_of(learner, 0)
    F.cross_entropy(head(plain_features(vit, batch.images)), batch.labels).backward()
    assert_close((head.weight - method.heads.layers[0].weight) / 0.01, head.weight.grad)
    assert_close((vit.pos_embed - method.backbone.vit.pos_embed) / 0.0001, vit.pos_embed.grad)


@pytest.mark.parametrize("fresh", [True, False])
def test_slca_resets_the_final_norm_if_asked(fresh):
    _, method = started("slca")
    norm = method.backbone.vit.norm
    scramble(*norm.parameters())
    type(method)(method.settings.model_copy(update={"fresh_norm": fresh}), method.backbone, 3)
    assert (bool((norm.weight == 1).all()), not norm.bias.any()) == (fresh, fresh)


def test_alignment_is_sgd_under_a_cosine_on_draws_about_shrunk_means():
    means = torch.tensor([[[1.0, 2.0]], [[-3.0, 1.0]]])
    tasks = [Gaussians(torch.tensor([i]), means[i], torch.zeros(1, 2, 2)) for i in range(2)]
    start, seen = torch.ones(2), []

    def loss(features, labels, weight):
        seen.append((features, labels))
        return weight.square().sum() / 2

    (found,) = aligned([start], loss, tasks, AlignmentSettings(name="", align_epochs=3, align_samples=4, align_lr=0.1))

    weight, velocity = 1.0, 0.0
    for epoch in (0, 0, 1, 1, 2, 2):
        velocity = 0.9 * velocity + 1.0005 * weight
        weight -= 0.1 * (1 + math.cos(math.pi * epoch / 3)) / 2 * velocity
    assert (found.tolist(), start.tolist()) == (pytest.approx([weight] * 2, abs=1e-6), [1, 1])
    features, labels = map(torch.cat, zip(*seen, strict=True))
    assert labels.bincount().tolist() == [12, 12]
    assert_close(features, torch.stack([0.95 * means[0, 0], means[1, 0]])[labels])


def test_slcas_logits_are_divided_by_the_mean_length_of_the_tasks_slices():
    logits, tasks = torch.tensor([[3.0, 4.0, 1.0, 2.0, 2.0]]), [range(2), range(2, 5)]
    assert_close(normalized_logits(logits, tasks), logits / (0.1 * (5 + 3) / 2))
    assert_close(normalized_logits(9 * logits, tasks), normalized_logits(logits, tasks))


@pytest.mark.parametrize("domains", [False, True])
def test_slcas_alignment_changes_predictions_and_no_later_training(domains, monkeypatch):
    learner, method = started("slca", domains=domains)
    monkeypatch.setitem(NEEDS, "slca", {"method.align": False})
    other, unaligned = started("slca", domains=domains)
    learner.run()
    other.run()

    assert_identical(copied(method), copied(unaligned))
    features = features_of(method)
    assert_close(unaligned.scores(features), unaligned.heads(features))
    assert not torch.allclose(method.scores(features), unaligned.scores(features), atol=1e-3)


@pytest.mark.parametrize(("name", "ridge"), [("slca", 1e-4), ("ssiat", 1e-3)])
def test_old_gaussians_stay_as_measured_but_for_ssiats_shifted_means(name, ridge):
    learner, method = started(name, {"train.lr": 0.1})
    learner.run(through_task=1)
    first, second = images_of(learner, 0), images_of(learner, 1)
    own, before = features_of(method, first)[first.labels == 1], features_of(method, second)
    learner.run(through_task=2)

    mean, after = own.mean(0), features_of(method, second)
    if name == "ssiat":
        w = [math.exp(-((u - mean) ** 2).sum() / 32) + 1e-5 for u in before]
        mean = mean + sum(share * (v - u) for share, u, v in zip(w, before, after, strict=True)) / sum(w)
    old = kept_gaussians(method.kept, 1)[0]
    assert (after - before).abs().max() > 1e-4
    assert_close(old.means[1], mean)
    assert_close(old.factors[1] @ old.factors[1].T, own.T.cov() + ridge * torch.eye(64))


@pytest.mark.parametrize("shift", [0, 2.5])
@pytest.mark.parametrize("spread", [1, 1000])
def test_ssiats_means_follow_a_common_shift_exactly(shift, spread):
    means, before = (spread * torch.randn(9, 4, generator=torch.Generator().manual_seed(0)).double()).split([3, 6])
    assert_close(shifted_means(means, before, before + shift), means + shift)


def test_ssiat_trains_later_tasks_for_half_the_epochs_and_keeps_the_aligned_head(monkeypatch):
    heads = []
    monkeypatch.setattr(
        "cl_core.methods.adapters.ssiat.aligned", lambda *given: heads.append(aligned(*given)) or heads[-1]
    )
    learner, method = started("ssiat", {"train.epochs": 3, "train.batch_size": 14, "method.later_share": 0.5})
    learner.run(through_task=2)
    learner.model.add_task(learner.scenario.tasks[2])

    assert learner.progress.steps == [3, 2]
    assert_identical(method.weight[:4], heads[0][0])
    features = features_of(method)
    logits = 20 * F.cosine_similarity(features[:, None], method.weight, dim=2)
    assert_close(method.scores(features), logits)
    expected = F.cross_entropy(logits[:, 4:], IMAGES.labels, reduction="none")
    assert_close(method.cross_entropy(features, IMAGES.labels + 4), expected)


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def test_ewcs_fisher_is_the_capped_mean_of_each_images_squared_gradient_mixed_by_class_counts():
    changes = {"method.fisher_images": None, "method.fisher_cap": 1e-4, "data.train_per_class": 2}
    learner, method = started("ewc", changes | {"data.tasks": 2, "data.first_task": 4, "train.batch_size": 3})
    by_task, weights = [], list(method.backbone.parameters())
    for task in range(2):
        learner.run(through_task=task + 1)
        batch = images_of(learner, task)
        logits = F.linear(plain_features(method.backbone.vit, batch.images), *method.heads.rows())
        losses = F.cross_entropy(logits, batch.labels, reduction="none")
        gradients = [flat(torch.autograd.grad(loss, weights, retain_graph=True)) for loss in losses]
        by_task.append(torch.stack(gradients).square().mean(0).clamp(max=1e-4))

    assert 0 < (by_task[0] == 1e-4).double().mean() < 1
    assert_close(method.kept["fisher"], 4 / 6 * by_task[0] + 2 / 6 * by_task[1], rtol=1e-7, atol=1e-14)


def test_ewcs_penalty_is_zero_at_the_anchor_and_pulls_back_to_it():
    learner, method = started("ewc", {"method.strength": 50})
    learner.run(through_task=1)
    weights, totals = list(method.backbone.parameters()), {"cross_entropy": torch.zeros(())}
    anchor = flat(weights).detach()
    assert method.loss(totals, 1)["penalty"] == 0

    scramble(*weights)
    gradient = flat(torch.autograd.grad(method.loss(totals, 1)["penalty"], weights))
    assert gradient.any()
    assert_close(gradient, 50 * method.kept["fisher"] * (flat(weights) - anchor))


def test_lwf_distils_the_old_classes_only():
    learner, method = started("lwf")
    learner.run(through_task=2)
    teacher = method.scores(features_of(method)).detach()
    learner.model.add_task(learner.scenario.tasks[2])

    def term_and_gradients():
        term = method.train()(IMAGES).losses["distillation"].mean()
        tensors = [method.backbone.vit.pos_embed, *(layer.weight for layer in method.heads.layers)]
        gradients = torch.autograd.grad(term, tensors, materialize_grads=True)
        return term, [bool(gradient.abs().max() > 1e-12) for gradient in gradients]

    term, reached = term_and_gradients()
    assert (term > 1, reached) == (True, [False] * 4)

    scramble(*method.heads.parameters())
    student = method.scores(features_of(method))[:, :4]
    term, reached = term_and_gradients()
    assert_close(term, -3 * ((teacher / 2).softmax(1) * (student / 2).log_softmax(1)).sum(1).mean())
    assert reached == [True, True, True, False]


def test_without_their_terms_lwf_and_ewc_are_the_same_fine_tuning():
    shared = {"train.lr": 0.01, "method.backbone_lr_scale": 0.01}
    runs = [started("lwf", shared | {"method.distillation": 0}), started("ewc", shared | {"method.strength": 0})]
    for learner, _ in runs:
        learner.run(through_task=2)
    assert_close(*(copied(method) for _, method in runs))
