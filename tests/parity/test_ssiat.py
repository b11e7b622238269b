"""SSIAT against its authors' code."""

from tests.parity.harness import assert_repeats, learner_with


def test_ssiat_repeats_the_official_run():
    method = {"method.name": "ssiat", "method.hidden": 6, "method.dropout": 0, "method.align_samples": 8}
    train = {"train.optimizer": "sgd", "train.lr": 0.01, "train.weight_decay": 5e-4}
    assert_repeats("ssiat", learner_with(method | train | {"train.lr_schedule": "cosine-annealing"}))
