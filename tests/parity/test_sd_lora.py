"""SD-LoRA against its authors' code."""

from tests.parity.harness import assert_repeats, learner_with


def test_sd_lora_repeats_the_official_run():
    assert_repeats("sd-lora", learner_with({"method.name": "sd-lora", "train.optimizer": "sgd", "train.lr": 0.008}))
