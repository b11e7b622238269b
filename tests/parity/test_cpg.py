"""CPG against its authors' code."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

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
        spectra, nullities = official[f"spectra.{size}"].double().numpy(), official[f"nullity.{rule}.{size}"].tolist()
        for spectrum, nullity in zip(spectra, nullities, strict=True):
            ours, theirs = protected_rank(spectrum, rule, 10.5, 1), size - nullity
            assert ours == theirs or (rule == "knee" and size >= 128 and bend_alike(spectrum, ours, theirs))


def bend_alike(spectrum, first, second):
    """A straight spectrum has equal bends, and the processor's rounding of the smoothing chooses among them."""
    bends = np.diff(gaussian_filter1d(spectrum, sigma=10), n=2)
    return abs(bends[first - 1] - bends[second - 1]) <= 4 * np.spacing(spectrum[first])
