import dataclasses

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from cl_core.classifiers import products
from cl_core.classifiers.gaussian import GaussianClassifier
from cl_core.classifiers.readout import Part, region_weights
from cl_core.classifiers.settings import GaussianSettings
from cl_core.data.batch_transforms import jittered
from cl_core.data.batches import Batch, Request
from cl_core.errors import InputError
from cl_core.methods import METHODS, find_method
from cl_core.methods.contract import Output
from cl_core.training.sequence import Learner
from tests.cl_core.methods.cases import NEEDS, scenario_of
from tests.shallow import shallow
from tests.tiny import learned, learner_for, tiny_config

EXACT = {"train.precision": "float64", "backbone.image_size": 64}
BATCH = Batch(torch.randn(3, 3, 64, 64, generator=torch.Generator().manual_seed(0)).double(), torch.zeros(3))


def frozen(changes=None):
    return tiny_config(EXACT | (changes or {}), "frozen/digits")


def test_the_readout_is_the_class_tokens_and_regions_of_evenly_spaced_blocks():
    model = learner_for(frozen()).model
    vit = model.backbone.vit
    expected = [F.normalize(vit(BATCH.images))]
    for block, (patches, leading) in zip(
        (1, 3, 5), vit.forward_intermediates(BATCH.images, [1, 3, 5], True, norm=True)[1], strict=True
    ):
        mean, centre = patches.mean((2, 3)), patches[..., 1:3, 1:3]
        regions = [mean, centre.mean((2, 3)) - mean]
        if block < 5:
            expected.append(F.normalize(leading[:, 0]))
            regions += [(centre[..., 0, :] - centre[..., 1, :]).mean(2), (centre[..., 0] - centre[..., 1]).mean(2)]
        expected += [region / mean.norm(dim=1, keepdim=True) for region in regions]
    torch.testing.assert_close(model.features(BATCH), torch.cat(expected, dim=1))
    assert [part.shrinkage for part in model.readout.parts] == [1, 1, 1, 4, 4] * 2 + [1, 1]


@pytest.mark.parametrize("side", [3, 7, 14])
def test_a_patch_on_a_regions_border_counts_by_its_area(side):
    patches = torch.randn(side, side, generator=torch.Generator().manual_seed(0)).double()
    fine = patches.repeat_interleave(4, 0).repeat_interleave(4, 1)
    centre = fine[side:-side, side:-side]
    halves = centre[:side].mean() - centre[side:].mean(), centre[:, :side].mean() - centre[:, side:].mean()
    expected = torch.stack([fine.mean(), centre.mean() - fine.mean(), *halves])
    torch.testing.assert_close(region_weights(side) @ patches.flatten(), expected)


@pytest.mark.parametrize("method", [name for name in METHODS if not find_method(name).features_grow])
def test_the_readout_serves_every_method_and_changes_none_of_its_features(method):
    changes = {"classifier": "gaussian", "readout.blocks": 2, "data.classes": 2, "data.tasks": 1, "train.epochs": 1}
    config = tiny_config(shallow(method) | NEEDS.get(method, {}) | changes, f"{method}/digits")
    (learner := Learner(config, scenario_of(config))).run()
    batch = Batch(BATCH.images[..., :32, :32].float(), BATCH.labels)
    with learner.model.between_steps("test") as plain:
        features = learner.model.features(batch)
        torch.testing.assert_close(learner.model.readout.own_part(features), F.normalize(plain(batch).features))
    assert learner.model.classifier.state["weight"].shape == (2, features.shape[1])
    assert len(learner.model.readout.parts) == 3


def test_a_method_that_goes_past_the_backbone_is_told_why_it_has_no_readout():
    model = learner_for(frozen()).model
    model.method.forward = lambda batch: Output(model.backbone.vit(batch.images))
    with pytest.raises(InputError, match="tokens of block 2"):
        model.features(BATCH)


def test_frozen_depends_on_neither_the_seed_nor_the_order_or_grouping_of_the_images():
    def by_name(learner):
        order = np.argsort(learner.scenario.class_names)
        return learner.model.scores(BATCH)[:, order]

    def uneven(config, step=1):
        scenario = learner_for(config).scenario
        is_used = np.arange(len(scenario.labels)) % (1 + scenario.table.labels % 3) == 0
        rows = [task.rows["train"][is_used[task.rows["train"]]][::step] for task in scenario.tasks]
        tasks = [dataclasses.replace(t, rows=t.rows | {"train": r}) for t, r in zip(scenario.tasks, rows, strict=True)]
        (learner := Learner(config, dataclasses.replace(scenario, tasks=tasks))).run()
        return learner

    everything = shallow() | {"data.classes": 10, "data.train_per_class": 12, "data.test_per_class": 1}
    at_once = uneven(frozen(everything | {"data.tasks": 1, "seed": 1}))
    in_pieces = uneven(frozen(everything | {"data.tasks": 3, "seed": 2, "train.micro_batch_size": 5}), step=-1)
    assert at_once.scenario.class_names != in_pieces.scenario.class_names
    torch.testing.assert_close(by_name(in_pieces), by_name(at_once))


def test_an_image_and_its_copies_count_as_one_in_the_statistics():
    learner = learned(frozen(shallow() | {"data.tasks": 1, "readout.copies": 2}))
    reader = learner.model.reader(learner.scenario)
    (batch,) = reader.read([Request(tuple(learner.scenario.tasks[0].rows["train"].tolist()))])
    views = [learner.model.features(each) for each in (batch, *(reader.jittered_copy(batch, n) for n in range(2)))]
    state = learner.model.classifier.state
    assert not torch.allclose(views[1], views[2])
    assert state["counts"].tolist() == [7] * 6
    torch.testing.assert_close(state["class_sums"][0], sum(view[batch.labels == 0].sum(0) for view in views) / 3)
    torch.testing.assert_close(state["products"], sum(view.T @ view for view in views) / 3)


def test_jitter_moves_an_image_a_little_and_never_mirrors_it():
    ramp = torch.linspace(0, 150, 32).double().expand(200, 3, 32, 32)
    copies = jittered(ramp, range(200))
    assert (copies.diff(dim=3) >= -1e-9).all()
    assert 2 < (copies - ramp).abs().mean() < 30


def test_each_part_of_the_readout_is_shrunk_by_its_own_variance():
    random, labels = np.random.default_rng(0), np.repeat(range(3), 10)
    features = (random.normal(size=(30, 5)) + random.normal(size=(3, 5))[labels]) * [1, 1, 1, 0.01, 0.02]
    classifier = GaussianClassifier(GaussianSettings(shrinkage=0.5), (Part(2, 4),))
    state = classifier.fitted(classifier.sums(torch.tensor(features), torch.tensor(labels), 3))
    means = features.reshape(3, 10, 5).mean(1)
    variances = (covariance := np.cov((features - means[labels]).T, bias=True)).diagonal()
    ridge = np.diag([0.5 * variances[:3].mean()] * 3 + [2 * variances[3:].mean()] * 2)
    np.testing.assert_allclose(state["weight"], means @ np.linalg.inv(covariance + ridge))


@pytest.mark.parametrize("changes", [{"gaussian.follow_drift": True}, {"classifier": "ridge", "ridge.width": 300}])
def test_half_of_a_wide_matrix_gives_what_the_whole_does(changes, monkeypatch):
    def scores():
        model = learned(tiny_config(EXACT | shallow() | changes | {"readout.blocks": 2, "train.epochs": 1})).model
        model.remove_classes([1])
        return model.scores(BATCH), model.classifier.state["products"]

    whole, square = scores()
    monkeypatch.setattr(products, "WIDEST_SQUARE", 100)
    half, bands = scores()
    torch.testing.assert_close(half, whole)
    assert bands.numel() < 0.75 * square.numel()
    torch.testing.assert_close(products.square(bands, len(square)), square)


def test_ranpac_is_fitted_from_half_of_a_wide_matrix(monkeypatch):
    config = tiny_config(EXACT | shallow() | {"method.width": 300, "train.epochs": 1}, "ranpac/digits")
    whole = learned(config).model.scores(BATCH)
    monkeypatch.setattr(products, "WIDEST_SQUARE", 100)
    torch.testing.assert_close(learned(config).model.scores(BATCH), whole, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("recipe", "wide"),
    [("nearest-mean", {"classifier": "ridge", "ridge.width": 300}), ("ranpac", {"method.width": 300})],
)
def test_a_wide_matrix_that_was_stored_whole_takes_further_tasks(recipe, wide, monkeypatch):
    config = tiny_config(EXACT | shallow() | wide, f"{recipe}/digits")
    expected, earlier, later = learned(config).model.scores(BATCH), learner_for(config), learner_for(config)
    earlier.run(through_task=1)
    monkeypatch.setattr(products, "WIDEST_SQUARE", 100)
    later.restore(earlier.snapshot())
    later.run()
    torch.testing.assert_close(later.model.scores(BATCH), expected, rtol=1e-4, atol=1e-4)


def test_a_method_whose_only_pass_is_remembered_has_a_readout_in_later_tests_too():
    changes = {"classifier": "gaussian", "readout.blocks": 2, "train.epochs": 1}
    assert len(learned(tiny_config(shallow() | changes, "hsicbo/digits")).progress.correct["test"]) == 3
