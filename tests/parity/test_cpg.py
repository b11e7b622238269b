"""CPG against its authors' code."""

import pytest

from cl_core.methods.cpg.null_space import protected_rank
from tests.parity.harness import assert_repeats, learner_with, stored


def test_cpg_repeats_the_official_run():
    method = {"method.name": "cpg", "method.experts": 8, "method.top_k": 3}
    train = {"train.epochs": 10, "train.lr": 0.01, "train.lr_drops": [0.4, 0.7], "train.weight_decay": 5e-5}
    assert_repeats("cpg", learner_with(method | train))


@pytest.mark.parametrize("rule", ["knee", "alpha-released"])
def test_null_spaces_have_the_official_sizes(rule):
    """The run's spectra are short, and the knee is found differently from 128 values on."""
    official = stored("cpg")
    for size in (8, 36, 127, 128, 160, 768):
        ranks = [protected_rank(spectrum, rule, 10.5, 1) for spectrum in official[f"spectra.{size}"].double().numpy()]
        assert [size - rank for rank in ranks] == official[f"nullity.{rule}.{size}"].tolist()
