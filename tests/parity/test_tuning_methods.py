"""EASE, RanPAC, LAE and SLCA against their authors' code."""

from tests.parity.harness import assert_repeats, learner_with

SGD = {"train.optimizer": "sgd", "train.weight_decay": 5e-4}
# Their scores have no temperature, and their dropout draws other masks.
ADAPTERS = {"method.hidden": 6, "method.temperature": 1, "method.dropout": 0, "train.lr_schedule": "cosine-annealing"}


def test_ease_repeats_the_official_run():
    assert_repeats("ease", learner_with(SGD | ADAPTERS | {"method.name": "ease", "train.lr": 0.025}))


def test_ranpac_repeats_the_official_run():
    settings = {"method.name": "ranpac", "method.width": 40, "train.lr": 0.01}
    assert_repeats("ranpac", learner_with(SGD | ADAPTERS | settings))


def test_lae_repeats_the_official_run():
    train = {"train.epochs": 5, "train.lr": 0.0028125, "train.batch_size": 5}
    assert_repeats("lae", learner_with({"method.name": "lae", "method.blocks": 2, "method.keep_moments": True} | train))


def test_slca_repeats_the_official_run():
    settings = {"method.name": "slca", "method.align_samples": 8, "train.lr": 0.01, "train.lr_drops": [0.75]}
    learner = learner_with(SGD | settings)
    learner.model.backbone.vit.norm.eps = 1e-5  # their fresh norm has PyTorch's default, and ours keeps timm's 1e-6
    assert_repeats("slca", learner)
