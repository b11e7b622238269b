"""A refactoring must leave seeded losses unchanged.

After a change that is meant to move them, store them again: `python -m tests.cl_core.methods.test_loss_curves NAME`.
"""

import json
import sys
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path

import pytest
import torch

from cl_core.methods import METHODS
from cl_core.training.experiment import Experiment
from cl_core.training.sequence import Learner
from orchestration.config.schema import nest
from tests.cl_core.methods.cases import NEEDS, scenario_of

STORED = Path(__file__).with_name("loss_curves.json")
# No recipe is used, so that tuning one does not move the curves.
SETTINGS = {
    "backbone.name": "test_vit",
    "backbone.weights": "random",
    "backbone.image_size": 32,
    "data.classes": 4,
    "data.tasks": 2,
    "data.train_per_class": 5,
    "data.test_per_class": 5,
    "train.epochs": 2,
    "train.batch_size": 5,
    "train.precision": "float64",
}


@contextmanager
def weights_drawn_in_float64():
    """Processors round a float32 draw differently, and fine-tuning enlarges that beyond the tolerance."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@weights_drawn_in_float64()
def curve(method):
    """The loss at each step, then the final weights' L1 norm, which shows what follows the last step."""
    experiment = Experiment(**nest(SETTINGS | {"method.name": method} | NEEDS.get(method, {})))
    learner = Learner(experiment, scenario_of(experiment))
    learner.run()
    losses = [sum(filter(None, parts)) for parts in zip_longest(*learner.progress.losses.values())]
    return [*losses, sum(value.abs().sum().item() for value in learner.model.weights().values())]


@pytest.mark.parametrize("method", METHODS)
def test_the_seeded_loss_curve_is_the_stored_one(method):
    assert curve(method) == pytest.approx(json.loads(STORED.read_text())[method], rel=1e-5, abs=1e-6)


if __name__ == "__main__":
    curves = json.loads(STORED.read_text()) | {name: [float(f"{v:.8g}") for v in curve(name)] for name in sys.argv[1:]}
    lines = [f'  "{method}": {values}' for method, values in curves.items()]
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
