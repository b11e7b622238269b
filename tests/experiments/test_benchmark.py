"""The benchmark's times are not tested, only that it runs and compares like with like."""

import re
from importlib import import_module

import pytest
from timm.layers import PatchEmbed

from cl_core.training.model import ContinualModel
from orchestration.config.resolve import load_config
from tests.commands import tiny_words
from tests.shared_data import ROOT
from tests.tiny import learned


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


def test_match_reports_the_accuracy_that_each_recipe_reaches_in_a_run(printed):
    words = tiny_words({"data.source": "digits"})
    shown = re.findall(r"^(.+): accuracy (\S+) \((\S+)\)", printed("match", words), re.MULTILINE)
    assert [label.split()[0] for label, _, _ in shown] == ["cpg", "cpg-plus", "cpg-plus"]
    method, *own = shown[-1][0].split()
    learner = learned(load_config(f"{method}/cifar100-laptop", [*words, *own]))
    first, last, lead = float(shown[0][1]), float(shown[-1][1]), float(shown[-1][2])
    assert last == pytest.approx(learner.progress.scores()["test"].figures()["final_accuracy"], abs=0.005)
    assert lead == pytest.approx(last - first, abs=0.011) and lead != 0


def test_predict_divides_our_time_by_the_backbones(printed, monkeypatch):
    """On a clock that counts passes through the patch embedding, and two more for each classification."""
    ticks = []
    embed, classify = PatchEmbed.forward, ContinualModel.classify
    monkeypatch.setattr(PatchEmbed, "forward", lambda *given: (ticks.append(1), embed(*given))[1])
    monkeypatch.setattr(ContinualModel, "classify", lambda *given: (ticks.append(2), classify(*given))[1])
    monkeypatch.setattr("measures.predict.clock_for", lambda _: lambda: sum(ticks))
    assert "3.00× the backbone (quartiles 3.00, 3.00)" in printed("predict", tiny_words({"data.source": "digits"}))
