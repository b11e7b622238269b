"""Finds what would stop a run, before any image is trained on."""

import torch

from cl_core.data.scenario import Scenario
from cl_core.training.experiment import Experiment
from cl_core.training.growth import require_able
from cl_core.training.memory import memory_explained
from cl_core.training.model import ContinualModel


def rehearse(experiment: Experiment, scenario: Scenario) -> None:
    """Build the model as it will be at the last task. Raises `InputError` if one of the tasks could not train."""
    require_able(experiment.method.name, scenario)
    with memory_explained(experiment):
        model = ContinualModel(experiment, len(scenario.tasks), torch.device("cpu"))
        for task in scenario.tasks:
            model.grow(task)
