"""The benchmark's times are not tested, only that it runs and compares like with like."""

import re
from importlib import import_module

import pytest

from tests.commands import tiny_words
from tests.shared_data import ROOT


@pytest.fixture
def printed(monkeypatch, capfd):
    monkeypatch.syspath_prepend(ROOT / "experiments")

    def measure(name, words):
        import_module(f"measures.{name}").measure(words)
        return capfd.readouterr().out

    return measure


def test_the_plain_implementation_has_our_gradients(printed):
    output = printed("step", ["backbone.name=test_vit", "backbone.image_size=32", "train.batch_size=4"])
    differences = [float(found) for found in re.findall(r"by (\S+) of their norm", output)]
    assert len(differences) == 2
    assert max(differences) < 1e-4


def test_match_shows_both_recipes(printed):
    output = printed("match", tiny_words({"data.source": "digits"}))
    assert re.findall(r"^(\S+).*: accuracy", output, re.MULTILINE) == ["cpg", "cpg-plus", "cpg-plus"]


def test_workers_shows_each_cost_against_the_whole_batch(printed):
    output = printed("workers", ["backbone.name=test_vit", "backbone.image_size=32", "train.batch_size=4"])
    ratios = re.findall(r"ms  (\S+)×", output)
    assert (len(ratios), ratios[0]) == (4, "1.00")
