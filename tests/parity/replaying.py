"""What some stored runs need beyond the harness: a deeper ViT, and a comparison of subspaces."""

from unittest.mock import patch

import torch

from cl_core.training.state import part_of
from tests.parity.harness import DATA, assert_repeats, stored

DEEP_VIT = {"backbone.name": str(DATA / "deep_vit")}
"""5 blocks, which PGP's code fixes, of width 24, in whose quarter all of ConvPrompt's keys can be orthogonal."""


def assert_repeats_with_bases(name, learner):
    """Also, each basis in `kept` spans the run's `projectors.<task>.*`. Its vectors' signs depend on the solver."""
    method, projectors = learner.model.method, {}
    end_task = method.end_task

    def end_and_record(task, work):
        end_task(task, work)
        projectors.update({f"{task.index}.{key}": basis @ basis.T for key, basis in method.kept.items()})

    with patch.object(method, "end_task", end_and_record):
        assert_repeats(name, learner)
    torch.testing.assert_close(projectors, part_of(stored(name), "projectors"), rtol=0, atol=1e-10)
