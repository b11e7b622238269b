"""Writes a model's folder. It is an MLflow model too, which takes only the small `MLmodel` file."""

import platform
from typing import Any

import safetensors.torch

from cl_core.models.loading import backbone_fingerprint
from cl_core.training.model import ContinualModel
from cl_core.training.sequence import Learner
from orchestration.config.schema import nest
from orchestration.config.yaml_text import to_yaml
from orchestration.console.formats import markdown_table, markdown_text
from orchestration.model.integrity import CARD, DESCRIPTION, FLAVORS, STATE, checksums
from orchestration.storage.folder import Folder
from orchestration.storage.provenance import versions
from orchestration.storage.record import FORMAT


def describe_model(learner: Learner, precision: str | None) -> dict[str, Any]:
    """`precision` is the one that it was trained in, which a run of release 0.1.0 did not record."""
    experiment, scenario, model = learner.experiment, learner.scenario, learner.model
    mean, std = model.mean_and_std
    accuracies = learner.progress.scores()["test"].accuracy_matrix[-1]
    untested = [None] * (len(scenario.tasks) - len(accuracies))
    return {
        "format": FORMAT,
        "config": nest(experiment.in_effect()),
        "backbone_fingerprint": backbone_fingerprint(experiment.backbone),
        "preprocessing": {"size": model.backbone.image_size, "mean": mean, "std": std, **dict(experiment.images)},
        "precision": precision,
        "class_names": scenario.class_names,
        "class_texts": scenario.class_texts,
        "trains": bool(learner.progress.losses),
        "planned_tasks": model.task_count,
        "tasks": [
            {"name": task.name, "classes": [task.classes.start, task.classes.stop], "test_accuracy": accuracy}
            for task, accuracy in zip(scenario.tasks, [*untested, *accuracies], strict=True)
        ],
        "versions": versions(),
    }


def write_model(folder: Folder, model: ContinualModel, description: dict[str, Any]) -> None:
    flavor = {"loader_module": "orchestration.model.pyfunc", "python_version": platform.python_version()}
    files = {
        STATE: safetensors.torch.save(model.state_dict(), {"format": str(FORMAT)}),
        FLAVORS: to_yaml({"flavors": {"python_function": flavor}}),
        CARD: _card(description).encode(),
    }
    for name, content in files.items():
        folder.write(name, content)
    description["checksums"] = checksums(description, files)
    folder.write_json(DESCRIPTION, description)


def _card(description: dict[str, Any]) -> str:
    config, names = description["config"], description["class_names"]
    method, backbone = markdown_text(config["method"]["name"]), markdown_text(config["backbone"]["name"])
    rows = [
        [
            str(number),
            "not measured" if task["test_accuracy"] is None else f"{task['test_accuracy']:.2f}",
            (f"{task['name']}: " if task["name"] else "") + ", ".join(names[slice(*task["classes"])]),
        ]
        for number, task in enumerate(description["tasks"], start=1)
    ]
    return f"""# A Perennial model of {len(names)} classes

It learned {len(rows)} tasks in turn with the method {method}, on the backbone {backbone} at
{config["backbone"]["image_size"]} pixels.

```
perennial predict THIS_FOLDER IMAGES... --csv labels.csv
perennial learn THIS_FOLDER NEW_DATA --out NEW_FOLDER
```

`mlflow.pyfunc.load_model` opens it too, where Perennial is installed.

## Tasks

Accuracy is in percent, on held-out images, with this model and among all of its classes. It is not measured for tasks
whose images were gone when the last one was learned.

{markdown_table(["task", "accuracy", "classes"], rows)}
## Limits

- It gives every image one of these classes, and its probabilities are not calibrated.
- The frozen backbone is not in this folder. It is loaded by name, its weights are checked, and its licence applies.
- The folder holds no image, but it does hold statistics of the training images' features.

`{DESCRIPTION}` has the settings, the preprocessing and the class names, and `{STATE}` everything that was learned.
"""
