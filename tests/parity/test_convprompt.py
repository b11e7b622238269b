"""ConvPrompt against its authors' code."""

from unittest.mock import patch

import torch

from tests.parity.harness import assert_repeats, learner_with, stored
from tests.parity.replaying import DEEP_VIT


def test_convprompt_repeats_the_official_run(monkeypatch):
    sizes = {"method.blocks": 4, "method.length": 4, "method.kernel": 3, "method.generators": 2}
    train = {"train.lr": 0.0025, "train.lr_schedule": "cosine-annealing", "train.clip_norm": 1}
    learner = learner_with(DEEP_VIT | {"method.name": "convprompt"} | sizes | train)
    begin_task, official = learner.model.method.begin_task, stored("convprompt")

    def begin_with_stored_draws(task, work):
        with patch.object(torch, "randn", side_effect=[official[f"key_draws.{task.index}"]]):
            begin_task(task, work)

    monkeypatch.setattr(learner.model.method, "begin_task", begin_with_stored_draws)
    assert_repeats("convprompt", learner)
