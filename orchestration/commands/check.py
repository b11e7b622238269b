"""`perennial check`: read a recipe and its data, and train nothing."""

import os

from cl_core.data.scenario import Scenario, load_scenario
from orchestration.config.layers import Overrides
from orchestration.config.resolve import load_config
from orchestration.terminal import Terminal


def check(recipe: str | os.PathLike[str], overrides: Overrides = ()) -> Scenario:
    config = load_config(recipe, overrides)
    scenario = load_scenario(config.data, config.seed)
    splits = list(scenario.tasks[0].rows)
    rows = [
        [
            str(task.index + 1),
            *(str(len(task.rows[split])) for split in splits),
            ", ".join(scenario.class_names[label] for label in task.classes),
        ]
        for task in scenario.tasks
    ]
    with Terminal() as terminal:
        terminal.table(["task", *splits, "classes"], rows, figures=False)
    return scenario
