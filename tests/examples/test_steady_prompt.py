"""The worked example of docs/adding-a-method.md, named as a user names it."""

from tests.shared_data import ROOT
from tests.tiny import learned, tiny_config

NAME = "examples.steady_prompt:SteadyPrompt"


def test_the_penalty_holds_the_features_back():
    drifts = [
        learned(tiny_config({"method.name": NAME, "method.hold": hold}, "linear-probe/digits")).model.method.report()
        for hold in (0, 1000)
    ]
    assert 0 < drifts[1].metrics["drift"] < drifts[0].metrics["drift"] / 2


def test_the_page_shows_the_example_as_it_is():
    source = (ROOT / "examples" / "steady_prompt.py").read_text()
    assert source[source.index("class ") :] in (ROOT / "docs" / "adding-a-method.md").read_text()
