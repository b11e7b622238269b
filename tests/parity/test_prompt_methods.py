"""EvoPrompt and CODA-Prompt against their authors' code, and L2P and DualPrompt, whose own is JAX, against PILOT."""

import pytest

from tests.parity.harness import assert_repeats, learner_with


def test_evoprompt_repeats_the_official_run():
    settings = {"method.name": "evoprompt", "method.hidden": 6, "train.lr": 0.005, "train.clip_norm": 1}
    assert_repeats("evoprompt", learner_with(settings))


@pytest.mark.parametrize(("run", "orthogonality"), [("coda-prompt", 0), ("coda-prompt-penalty", 0.1)])
def test_coda_prompt_repeats_the_official_run(run, orthogonality):
    method = {"method.name": "coda-prompt", "method.blocks": 2, "method.components": 6}
    train = {"train.lr": 0.001, "train.lr_schedule": "cosine-lagged", "train.batch_size": 5}
    assert_repeats(run, learner_with(method | train | {"method.orthogonality": orthogonality}))


def test_l2p_repeats_pilots_run():
    method = {"method.name": "l2p", "method.length": 5, "method.top_k": 3, "method.pull": 0.1}
    assert_repeats("l2p", learner_with(method | {"train.lr": 0.001875}))


def test_dualprompt_repeats_pilots_run():
    method = {"method.name": "dualprompt", "method.pull": 0.1}
    sizes = {"method.general_blocks": 1, "method.expert_blocks": 2, "method.expert_length": 4}
    assert_repeats("dualprompt", learner_with(method | sizes | {"train.lr": 0.001}))


def test_l2ps_batch_vote_repeats_pilots_run():
    method = {"method.name": "l2p", "method.length": 5, "method.top_k": 3, "method.pull": 0.1}
    assert_repeats("l2p-vote", learner_with(method | {"method.batch_vote": True, "train.lr": 0.001875}))
