from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import orchestration
from cl_core.data.batches import Batch, Request
from cl_core.methods.graft.images import shifted
from cl_core.methods.graft.method import Graft, damping
from cl_core.models.loading import load_backbone
from tests.cl_core.methods.cases import NEEDS
from tests.tiny import TINY, KeepEverySnapshot, assert_identical, learned, learner_for, tiny_config

PLAIN = {"train.precision": "float64", "readout.blocks": 0, "readout.copies": 0}
EVERY_TASK = {"method.train_later_tasks": True, "method.held_out": 0.1, "method.min_gain": -100, "method.shift": 0.1}
EXACT = NEEDS["graft"] | PLAIN | EVERY_TASK | {"method.teacher_size": 0}
BATCH = Batch(torch.randn(5, 3, 32, 32, generator=torch.Generator().manual_seed(0)).double(), torch.zeros(5))


def config_with(changes=None):
    return tiny_config(EXACT | (changes or {}), "graft/digits")


def training_images(learner, task):
    rows = tuple(task.rows["train"].tolist())
    (batch,) = learner.model.reader(learner.scenario).read([Request(rows)])
    return replace(batch, seeds=rows)


@pytest.fixture(scope="module")
def snapshots():
    listener = KeepEverySnapshot()
    learner_for(config_with()).run(listener)
    return {(snapshot.progress.task, snapshot.progress.step): snapshot for snapshot in listener.snapshots}


def restored(snapshot, changes=None):
    learner = learner_for(config_with(changes))
    learner.restore(snapshot)
    learner.model.method.eval()
    return learner


@torch.no_grad()
def test_merging_adds_bap_and_changes_no_feature(snapshots):
    method = restored(snapshots[1, 6]).model.method
    merged = restored(snapshots[2, 0]).model.backbone.vit
    layer, before = method.backbone.vit.blocks[1].attn.proj, method(BATCH).features
    expected = layer.weight + method.B[4] @ method.A[4] @ method.cache.damping[4]
    assert not torch.allclose(before, method.backbone(BATCH.images))
    torch.testing.assert_close(merged.blocks[1].attn.proj.weight, expected)
    torch.testing.assert_close(merged(BATCH.images), before)


def test_a_new_update_changes_no_feature(snapshots, monkeypatch):
    learner, found = restored(snapshots[1, 0]), []
    before = learner.model.method(BATCH).features
    monkeypatch.setattr(Graft, "begin_stage", lambda method, *_: found.append((method.A.any(), method(BATCH).features)))
    learner.run(through_task=2)
    assert found[0][0]
    torch.testing.assert_close(found[0][1], before)


def test_the_damping_divides_each_direction_by_one_plus_gamma_times_its_relative_variance():
    directions = torch.linalg.qr(torch.randn(4, 4, generator=torch.Generator().manual_seed(0)).double()).Q
    variances = torch.tensor([30.0, 8, 2, 0]).double()
    found = damping((directions * variances @ directions.T)[None], gamma=5)[0]
    torch.testing.assert_close(found @ directions, directions / (1 + 5 * variances / 10))


def test_updates_shrink_along_old_inputs_as_gamma_grows(snapshots):
    name, along_old = "method.backbone.vit.blocks.2.attn.qkv.weight", []
    for gamma in (0, 2, 200):
        learner = learner_for(config_with({"method.protection": gamma}))
        learner.restore(snapshots[1, 0])
        learner.run(through_task=2)
        change = learner.snapshot().tensors[name] - snapshots[1, 0].tensors[name]
        covariance = snapshots[1, 0].tensors["method.kept.covariance"][6]
        along_old.append((change @ covariance @ change.T).trace() / change.square().sum())
    assert along_old[0] > 2 * along_old[1] > 4 * along_old[2] > 0


def test_the_covariance_sums_every_token_of_every_task_under_its_merged_weights(snapshots):
    expected = 0
    for task in range(2):
        learner, seen = restored(snapshots[task + 1, 0]), []
        vit = learner.model.backbone.vit
        vit.blocks[1].mlp.fc1.register_forward_pre_hook(lambda _, inputs, seen=seen: seen.append(inputs[0]))
        vit(training_images(learner, learner.scenario.tasks[task]).images)
        expected = expected + sum(torch.outer(token, token) for token in seen[0].flatten(0, 1))
    torch.testing.assert_close(learner.model.method.kept["covariance"][5], expected)


def test_shifting_cuts_each_image_from_its_mirrored_surroundings_at_every_offset():
    image = np.arange(200.0).reshape(2, 10, 10)
    padded = np.pad(image, ((0, 0), (2, 2), (2, 2)), mode="reflect")
    expected = {padded[:, top : top + 10, left : left + 10].tobytes() for top in range(5) for left in range(5)}
    batch = Batch(torch.tensor(image).expand(400, -1, -1, -1), torch.zeros(400), tuple(range(400)))
    assert {moved.numpy().tobytes() for moved in shifted(batch, 0.25)} == expected


def test_the_loss_is_the_cosine_cross_entropy_and_the_distillation_and_skips_held_out_images(snapshots):
    learner = restored(snapshots[1, 3])
    method, batch = learner.model.method.train(), training_images(learner, learner.scenario.tasks[1])
    output = method(batch)
    terms = {"cross_entropy": method.cross_entropy(output.features, batch.labels), **output.losses}
    parts = {name: term.mean() for name, term in terms.items()}

    old_images = training_images(learner, learner.scenario.tasks[0])
    old, before = method.backbone.vit(old_images.images), method.backbone.vit(batch.images)
    held_out = torch.isin(torch.tensor(batch.rows), method.cache.rows[method.cache.held_out])
    features, labels = torch.cat([old, before[~held_out]]), torch.cat([old_images.labels, batch.labels[~held_out]])
    means = torch.stack([features[labels == label].mean(0) for label in range(4)])
    cosines = F.cosine_similarity(output.features[:, None] - means.mean(0), means - means.mean(0), dim=2)
    torch.testing.assert_close(parts["cross_entropy"], F.cross_entropy(16 * cosines, batch.labels))
    turned = 1 - F.cosine_similarity(output.features, before)
    torch.testing.assert_close(parts["distillation"], turned.mean())
    assert held_out.sum() == 2
    assert not torch.autograd.grad(terms["cross_entropy"][held_out].sum(), method.A)[0].any()


def test_the_gain_is_the_held_out_images_mean_less_its_standard_error(snapshots):
    during, after = restored(snapshots[0, 6]), restored(snapshots[1, 0]).model.method
    cache, batch = during.model.method.cache, training_images(during, during.scenario.tasks[0])
    held_out = torch.isin(torch.tensor(batch.rows), cache.rows[cache.held_out])

    def probability(vit):
        features = vit(batch.images)
        means = torch.stack([features[~held_out & (batch.labels == label)].mean(0) for label in range(2)])
        cosines = F.cosine_similarity(features[:, None] - means.mean(0), means - means.mean(0), dim=2)
        return 100 * (16 * cosines).softmax(1)[torch.arange(14), batch.labels][held_out].numpy()

    gains = probability(after.backbone.vit) - probability(during.model.backbone.vit)
    expected = gains.mean() - gains.std(ddof=1) / np.sqrt(2)
    assert after.report().metrics == {"held_out_gain": pytest.approx(expected), "merged": 1}


def test_every_image_learns_the_pretrained_features_of_its_enlargement_and_the_update_stays():
    changes, listener = {"method.teacher_size": 112, "method.min_gain": 100}, KeepEverySnapshot()
    learner_for(config_with(changes)).run(listener, through_task=2)
    learner = restored(listener.snapshots[-3], changes)
    method, batch = learner.model.method.train(), training_images(learner, learner.scenario.tasks[1])
    output = method(batch)

    teacher = load_backbone(config_with({"backbone.image_size": 112}).backbone).double().vit
    taught = teacher(F.interpolate(batch.images, (112, 112), mode="bicubic"))
    torch.testing.assert_close(output.losses["teaching"], 5 * (1 - F.cosine_similarity(output.features, taught)))
    assert not method.cache.held_out.any()
    assert not torch.allclose(
        method.backbone(batch.images), load_backbone(config_with().backbone).double()(batch.images)
    )


@pytest.mark.parametrize(
    ("changes", "has_teacher"),
    [
        ({"backbone.image_size": 96}, True),
        ({"backbone.image_size": 112}, False),
        ({"backbone.image_size": 128, "method.teacher_size": 224}, False),
    ],
)
def test_only_small_images_of_few_patches_have_a_teacher(changes, has_teacher):
    learner = learner_for(tiny_config(changes, "graft/digits"))
    learner.run(through_task=1)
    assert ("teaching" in learner.progress.losses) == has_teacher


def test_protection_and_distillation_ramp_up_over_a_share_of_the_tasks(snapshots):
    ramp = {"method.ramp": 1}  # so the second of three tasks has a strength of 1/3
    weaker = {"method.protection": config_with().method.protection / 9, "method.distillation": 1 / 3}
    learners = [restored(snapshots[1, 0], changes) for changes in (ramp, weaker)]
    for learner in learners:
        learner.run(through_task=2)
    torch.testing.assert_close(*(learner.model.weights() for learner in learners))


def test_updates_that_do_not_help_leave_the_frozen_backbone_and_its_classifier():
    graft = learned(config_with({"method.min_gain": 100}))
    frozen = learned(tiny_config(PLAIN, "frozen/digits"))
    assert_identical(graft.model.backbone.state_dict(), load_backbone(graft.experiment.backbone).double().state_dict())
    torch.testing.assert_close(graft.model.scores(BATCH), frozen.model.scores(BATCH))
    assert graft.model.report().metrics["merged"] == 0


def test_by_default_no_later_task_moves_a_feature_and_the_number_of_tasks_to_come_plays_no_part():
    short, long = (learner_for(tiny_config(NEEDS["graft"], "graft/digits"), planned_tasks=n) for n in (3, 100))
    short.run(through_task=1)
    first = {name: value.clone() for name, value in short.model.backbone.state_dict().items()}
    short.run()
    long.run()
    assert short.progress.steps == [6, 0, 0]
    assert_identical(short.model.backbone.state_dict(), first)
    assert_identical(short.model.state_dict(), long.model.state_dict())


def test_the_state_grows_by_class_means_only(snapshots):
    first, last = snapshots[1, 0].tensors, snapshots[3, 0].tensors
    assert first.keys() == last.keys()
    grown = {name for name in first if first[name].shape != last[name].shape}
    assert all((len(first[name]), len(last[name])) == (2, 6) and last[name].ndim <= 2 for name in grown)
    assert not any(name.startswith("before.") for name in snapshots[2, 3].tensors)


@pytest.mark.parametrize(
    ("changes", "steps"),
    [
        ({"method.train_later_tasks": False}, [6, 0, 0]),
        ({"data.task_sizes": [2, 1, 3], "data.tasks": 3}, [6, 0, 8]),
        ({"backbone.name": "eva02_tiny_patch14_224", "backbone.image_size": 28, "train.drop_patches": 0}, [6]),
    ],
)
def test_other_shapes_of_run(changes, steps):
    learner = learner_for(config_with(changes))
    learner.run(through_task=len(steps))
    assert learner.progress.steps == steps
    saved = [name for name in learner.model.weights() if "backbone" in name]
    assert len(saved) == len(learner.model.method.layers) >= 3 * learner.model.backbone.depth


def test_a_custom_run_shows_the_recipe_frozen(runs, capsys):
    results = orchestration.run("cpg/custom", TINY | {"data.source": "digits", "train.epochs": 1}, no_ray=True)
    expected = learned(tiny_config(recipe="frozen/digits")).progress.scores()["test"].summary()
    assert results["frozen_baseline"] == expected
    (row,) = (line for line in capsys.readouterr().out.splitlines() if "test, frozen backbone" in line)
    assert f"{expected['final_accuracy']:.2f}" in row


@pytest.mark.parametrize(("images", "teacher", "trains"), [(7, 0, False), (8, 0, True), (7, 48, True)])
def test_a_first_task_of_few_images_trains_only_with_a_teacher_and_is_otherwise_frozen(images, teacher, trains):
    few = {"data.train_per_class": images, "data.classes": 4, "data.tasks": 2, "train.precision": "float64"}
    graft = learned(tiny_config(few | {"method.teacher_size": teacher, "method.first_steps": 0}, "graft/digits"))
    frozen = learned(tiny_config(few, "frozen/digits"))
    assert torch.allclose(graft.model.scores(BATCH), frozen.model.scores(BATCH)) != trains
