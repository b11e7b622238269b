"""The prompt example of docs/adding-a-method.md, named as a user names it."""

from tests.tiny import learned, tiny_config

NAME = "examples.steady_prompt:SteadyPrompt"


def test_the_penalty_holds_the_features_back():
    drifts = [
        learned(tiny_config({"method.name": NAME, "method.hold": hold}, "linear-probe/digits")).model.method.report()
        for hold in (0, 1000)
    ]
    assert 0 < drifts[1].metrics["drift"] < drifts[0].metrics["drift"] / 2
