"""InfLoRA against its authors' code."""

from tests.parity.harness import learner_with
from tests.parity.replaying import assert_repeats_with_bases


def test_inflora_repeats_the_official_run():
    settings = {"method.name": "inflora", "method.rank": 3, "train.lr": 5e-4, "train.lr_schedule": "cosine-lagged"}
    assert_repeats_with_bases("inflora", learner_with(settings))
