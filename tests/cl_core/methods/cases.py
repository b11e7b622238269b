"""Every method as a tiny experiment, over classes and over domains."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

from cl_core.data.scenario import Task, load_scenario
from cl_core.methods import METHODS

TINY_CLIP = Path(__file__).with_name("tiny_clip")
_CLIP = {
    "backbone.name": str(TINY_CLIP),
    "method.templates": ["a photo of a {}.", "the digit {}"],
    "method.refine_samples": 100,
    "method.refine_epochs": 2,
}
_ALIGNMENT = {"method.align_epochs": 2, "method.align_samples": 8}
_DUAL = {"method.general_blocks": 1, "method.expert_blocks": 1, "method.expert_length": 2}
_ROUTED = {"method.length": 2, "method.centres": 2}
NEEDS = {
    "graft": {"method.first_steps": 0, "method.min_images": 0},
    "coda-prompt": {"method.components": 12},
    "clip-cpg": _CLIP,
    "clip-vpt": _CLIP,
    "inflora": {"method.rank": 2},
    "ranpac": {"method.hidden": 4, "method.width": 8},
    "ssiat": _ALIGNMENT | {"method.hidden": 4, "method.later_share": 1.0},
    "slca": _ALIGNMENT,
    "ease": {"method.hidden": 4},
    "layup": {"method.hidden": 4, "method.blocks": 2},
    "er": {"method.memory": 12},
    "der": {"method.memory": 12},
    "icarl": {"method.memory": 12},
    "lae": {"method.blocks": 2},
    "ewc": {"method.fisher_images": 3},
    "convprompt": {"method.blocks": 2, "method.length": 2, "method.kernel": 3, "method.generators": 2},
    "cprompt": {"method.length": 2, "method.second_block": 1},
    "ovor": {"method.blocks": 2, "method.neighbour": 3, "method.boundary_points": 4, "method.draws": 30},
    "esn": {"method.length": 2},
    "pgp": _DUAL | {"method.energy": 0.99},
    "lgcl": _DUAL | {"method.text_model": str(TINY_CLIP), "method.text_weights": "random"},
    "coda-prompt-s": {"method.blocks": 2},
    "s-iprompts": _ROUTED,
    "s-liprompts": _ROUTED | {"backbone.name": str(TINY_CLIP), "method.text_length": 4},
}
"""What a method needs changed to fit a tiny backbone."""
ONE_OF_EACH_FAMILY = ("graft", "cpg", "clip-cpg", "evoprompt-s", "ewc", "nearest-mean", "coda-prompt", "ssiat", "der")


def journey(method, *values):
    """A case of a dear test. `make test` takes one shipped method of each family, and `make soak` the others."""
    is_soaked = method in METHODS and method not in ONE_OF_EACH_FAMILY
    return pytest.param(method, *values, marks=[pytest.mark.soak] if is_soaked else [])


def as_domains(scenario, held_out=True):
    """The same images as three tasks that each have every class."""
    train, test = (np.concatenate([task.rows[split] for task in scenario.tasks]) for split in ("train", "test"))
    classes = range(len(scenario.class_names))
    tasks = [Task(i, classes, {"train": train[i::3], "test": test if held_out else test[i::3]}) for i in range(3)]
    return dataclasses.replace(scenario, tasks=tasks)


def scenario_of(config, domains=False):
    scenario = load_scenario(config.data, config.seed)
    return as_domains(scenario) if domains else scenario


class Work:
    """What the loop offers a method, over one given batch."""

    class_texts = ("cat", "sea lion")

    def __init__(self, batch):
        self.batch = batch

    def collect(self, measure, augmented=False):
        return measure(self.batch)

    def sum_over_task(self, measure, augmented=False):
        return {name: value.detach().double() for name, value in measure(self.batch).items()}

    def sum_with_features(self, measure):
        return self.sum_over_task(lambda batch: measure(batch)[1])

    def compute_once(self, compute):
        return compute()
