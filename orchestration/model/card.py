"""The model card: what a model knows, how it came to, and its limits."""

from collections.abc import Callable
from typing import Any

from cl_core.data.settings import HIDDEN_PATH
from cl_core.data.text import counted
from orchestration.console.formats import markdown_table, markdown_text
from orchestration.model.integrity import DESCRIPTION, LEARNING, STATE
from orchestration.model.paths import without_paths


def model_card(description: dict[str, Any]) -> str:
    config, names = description["config"], description["class_names"]
    method, name = markdown_text(config["method"]["name"]), without_paths(config["backbone"]["name"])
    backbone = "a local backbone" if name == HIDDEN_PATH else f"the backbone {markdown_text(name)}"
    probabilities = (
        "Its probabilities are calibrated, for images like those that it learned from."
        if description.get("calibrated")
        else f"Its probabilities are not calibrated, and it cannot reject: {why_uncalibrated(description)}."
    )
    place = (
        "The pretrained backbone is in this folder, and its licence applies."
        if description.get("standalone")
        else "The pretrained backbone is not in this folder. It is loaded by name, its weights are checked, and its "
        "licence applies."
    )
    return f"""# A Perennial model of {counted(len(names), "class")}

It learned with the method {method}, on {backbone} at {config["backbone"]["image_size"]} pixels.

```
perennial predict THIS_FOLDER IMAGES... --csv labels.csv
perennial evaluate THIS_FOLDER DATA
perennial learn THIS_FOLDER NEW_DATA --out NEW_FOLDER
```

`perennial.load` and `mlflow.pyfunc.load_model` open it too, where Perennial is installed.

## Tasks

Accuracy is in percent, on a task's test images, with this model and among all of its classes. Test images that repeat
a training image are left out, and those that `perennial train` held out were learned only afterwards. It is not
measured for tasks whose images were gone at the last update.

{_tasks(description)}{_updates(description.get("updates", []))}
## Limits

- {probabilities}
- Unless it is asked to reject, it gives every image one of its classes.
- {place}
- The folder holds no image. `{LEARNING}`, if it is here, can tell whether an image was learned. Only updates
  need it, so leave it out when you pass the model on.

`{DESCRIPTION}` has the settings, the preprocessing and the class names, and `{STATE}` the weights that predict.
"""


def why_uncalibrated(description: dict[str, Any]) -> str:
    if description["config"]["classifier"] == "own":
        return "it predicts with its method's own classifier. Train with classifier=gaussian or classifier=ridge"
    last = (description.get("updates") or [{}])[-1].get("overrides", {})
    if description["config"].get("calibration") == {"samples": 0} or last.get("calibration.samples") == 0:
        return "calibration.samples is 0"
    return (
        "too few of its images trained no weight, or it learned classes without calibrating on them. Train with "
        "calibration.held_out=0.1, or give it other images with `perennial calibrate`"
    )


def describe_update(update: dict[str, Any]) -> list[str]:
    """A line for each kind of change."""

    def with_counts(images: dict[str, int]) -> str:
        return ", ".join(f"{name} ({counted(count, 'image')})" for name, count in images.items())

    lines = [f"{verb.title()} {with_counts(update[verb])}" for verb in ("added", "updated") if update.get(verb)]
    kinds: dict[str, Callable[[Any], str]] = {
        "removed": lambda names: f"Removed {', '.join(names)}",
        "renamed": lambda names: "Renamed " + ", ".join(f"{old} to {new}" for old, new in names.items()),
        "forgotten": lambda count: f"Forgot {counted(count, 'image')}",
        "emptied": lambda names: f"Removed {', '.join(names)}, of which no image is left",
        "calibrated_on": lambda count: f"Calibrated on {counted(count, 'image')} of the user's own",
        "photos": lambda counts: "Followed its folder: " + ", ".join(f"{n} {kind}" for kind, n in counts.items()),
    }
    return lines + [describe(update[kind]) for kind, describe in kinds.items() if update.get(kind)]


def _tasks(description: dict[str, Any]) -> str:
    """The tasks of the run. Those that `learn` added are among the updates."""
    names = description["class_names"]
    name_at = dict(zip(description.get("class_rows") or range(len(names)), names, strict=True))
    later = {update.get("task") for update in description.get("updates", [])}
    rows = [
        [
            str(index + 1),
            _accuracy(task),
            (f"{task['name']}: " if task["name"] else "")
            + ", ".join(name_at.get(row, "(removed)") for row in task.get("taught", range(*task["classes"]))),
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
            _accuracy(update),
        ]
        for number, update in enumerate(updates, start=1)
    ]
    if not rows:
        return ""
    return f"""
## Updates

Accuracy is on an update's own test images, at its time, and says nothing of the other classes. Removing a class does
not erase what the weights learned.

{markdown_table(["update", "date", "change", "trained", "accuracy"], rows)}"""


def _accuracy(record: dict[str, Any]) -> str:
    """With the images that it was measured on, where that is recorded."""
    figure = "not measured" if record.get("test_accuracy") is None else f"{record['test_accuracy']:.2f}"
    if record.get("test_images"):
        figure += f" on {counted(record['test_images'], 'image')}"
    if record.get("test_classes"):
        figure += f" of {counted(record['test_classes'], 'class')}"
    repeats = record.get("repeated_images")
    return figure + (f", without {counted(repeats, 'training image')}" if repeats else "")
