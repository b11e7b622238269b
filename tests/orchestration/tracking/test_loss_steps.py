"""Each loss value is shown at the step at which it was computed."""

import json

from orchestration.storage import upgrade
from orchestration.tracking.mirror import loss_curves
from tests.commands import Tracked


def store_losses(run, losses, steps=None):
    progress = json.loads((run / "progress.json").read_text()) | {"losses": losses, "steps": steps}
    if steps is None:  # as release 0.1.0 wrote it
        del progress["steps"]
    (run / "progress.json").write_text(json.dumps(progress))


def test_a_part_of_some_steps_only_is_sent_at_those_steps_once(stored, sync):
    store_losses(stored / "a", {"early": [1.0, 0.0], "late": [None, None, 3.0], "never": [None]}, steps=[2, 1])
    assert sync() == []
    later = {"early": [1.0, 0.0], "late": [None, None, 3.0, None, 5.0], "kl(p,q)": [None, None, None, 4.0]}
    store_losses(stored / "a", later, steps=[2, 2, 1])
    assert sync() == []
    assert {key: curve for key, curve in Tracked().histories("a").items() if key.startswith("loss")} == {
        "loss/early": [(1, 1.0), (2, 0.0)],
        "loss/late": [(3, 3.0), (5, 5.0)],
        "loss/kl_p_q_": [(4, 4.0)],
    }


def test_a_released_runs_short_parts_end_at_the_last_step_unless_they_came_first():
    stored = {"losses": {"warm_up": [9.0], "cross_entropy": [1.0, 2.0, 3.0], "distill": [7.0, 8.0]}}
    assert loss_curves(upgrade.progress(stored)["losses"]) == {
        "warm_up": [(1, 9.0)],
        "cross_entropy": [(1, 1.0), (2, 2.0), (3, 3.0)],
        "distill": [(2, 7.0), (3, 8.0)],
    }


def test_a_curve_that_the_release_misplaced_is_sent_again_beside_it(stored, sync):
    store_losses(stored / "a", {"distill": [7.0, 8.0]})  # MLflow gets what the release sent for the losses below
    sync()
    store_losses(stored / "a", {"cross_entropy": [1.0, 2.0, 3.0], "distill": [7.0, 8.0]})
    assert sync() == sync() == []
    assert Tracked().history("a", "loss/distill") == [(1, 7.0), (2, 8.0)]
    assert Tracked().history("a", "loss_corrected/distill") == [(2, 7.0), (3, 8.0)]
