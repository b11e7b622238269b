"""PGP against its authors' code."""

from cl_core.methods.prompts import pgp
from tests.parity.harness import learner_with
from tests.parity.replaying import DEEP_VIT, assert_repeats_with_bases


def test_pgp_repeats_the_official_run(monkeypatch):
    monkeypatch.setattr(pgp, "_COMPONENTS", 6)  # 50 would be more than the images have, and cut nothing off
    method = {"method.name": "pgp", "method.directions": "official", "method.energy": 0.9, "method.expert_length": 4}
    train = {"train.lr": 0.0028125, "train.clip_norm": 1}
    assert_repeats_with_bases("pgp", learner_with(DEEP_VIT | method | train))
