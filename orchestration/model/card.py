"""The model card: what a model knows, how it came to, and its limits."""

from typing import Any

from cl_core.data.text import counted
from orchestration.console.formats import markdown_table, markdown_text
from orchestration.model.integrity import DESCRIPTION, STATE


def model_card(description: dict[str, Any]) -> str:
    config, names = description["config"], description["class_names"]
    method, backbone = markdown_text(config["method"]["name"]), markdown_text(config["backbone"]["name"])
    probabilities = (
        "Its probabilities are calibrated, for images like those that it learned from."
        if description.get("calibrated")
        else f"Its probabilities are not calibrated, and it cannot reject: {why_uncalibrated(description)}."
    )
    place = (
        "The frozen backbone is in this folder, and its licence applies."
        if description.get("standalone")
        else "The frozen backbone is not in this folder. It is loaded by name, its weights are checked, and its "
        "licence applies."
    )
    kept = description.get("calibration_samples")
    sample = (
        f", and the features of {counted(kept, 'image')}, which can reveal roughly what they showed" if kept else ""
    )
    return f"""# A Perennial model of {counted(len(names), "class")}

It learned with the method {method}, on the backbone {backbone} at {config["backbone"]["image_size"]} pixels.

```
perennial predict THIS_FOLDER IMAGES... --csv labels.csv
perennial evaluate THIS_FOLDER DATA
perennial learn THIS_FOLDER NEW_DATA --out NEW_FOLDER
```

`orchestration.load` and `mlflow.pyfunc.load_model` open it too, where Perennial is installed.

## Tasks

Accuracy is in percent, on held-out images, with this model and among all of its classes. It is not measured for tasks
whose images were gone at the last update.

{_tasks(description)}{_updates(description.get("updates", []))}
## Limits

- {probabilities}
- Unless it is asked to reject, it gives every image one of its classes.
- {place}
- The folder holds no image. It does hold statistics of the training images' features{sample}.

`{DESCRIPTION}` has the settings, the preprocessing and the class names, and `{STATE}` everything that was learned.
"""


def why_uncalibrated(description: dict[str, Any]) -> str:
    if description["config"]["classifier"] == "own":
        return "it predicts with its method's own classifier. Train with classifier=gaussian or classifier=ridge"
    if description["config"].get("calibration") == {"samples": 0}:
        return "calibration.samples is 0"
    return (
        "it has too few images, or classes that it learned without keeping a sample, as Perennial 0.1.0 did. "
        "Give `perennial learn` some images of every class"
    )


def describe_update(update: dict[str, Any]) -> list[str]:
    """A line for each kind of change."""

    def with_counts(images: dict[str, int]) -> str:
        return ", ".join(f"{name} ({counted(count, 'image')})" for name, count in images.items())

    lines = [f"{verb.title()} {with_counts(update[verb])}" for verb in ("added", "updated") if update.get(verb)]
    return lines + ([f"Removed {', '.join(update['removed'])}"] if update.get("removed") else [])


def _tasks(description: dict[str, Any]) -> str:
    """The tasks of the run. Those that `learn` added are among the updates."""
    names = description["class_names"]
    name_at = dict(zip(description.get("class_rows") or range(len(names)), names, strict=True))
    later = {update.get("task") for update in description.get("updates", [])}
    rows = [
        [
            str(index + 1),
            _accuracy(task.get("test_accuracy")),
            (f"{task['name']}: " if task["name"] else "")
            + ", ".join(name_at.get(row, "(removed)") for row in range(*task["classes"])),
        ]
        for index, task in enumerate(description["tasks"])
        if index not in later
    ]
    return markdown_table(["task", "accuracy", "classes"], rows)


def _updates(updates: list[dict[str, Any]]) -> str:
    rows = [
        [
            str(number),
            update["date"],
            ". ".join(describe_update(update)),
            "yes" if update.get("steps") else "no",
            _accuracy(update.get("test_accuracy")),
        ]
        for number, update in enumerate(updates, start=1)
    ]
    if not rows:
        return ""
    return f"""
## Updates

Accuracy is on an update's own held-out images, at its time. Removing a class does not erase what the weights learned.

{markdown_table(["update", "date", "change", "trained", "accuracy"], rows)}"""


def _accuracy(percent: float | None) -> str:
    return "not measured" if percent is None else f"{percent:.2f}"
