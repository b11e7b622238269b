"""Decides how a model takes an update: as a further task of its method, or by its classifier alone."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from cl_core.data.scenario import Scenario, Task
from cl_core.data.text import some
from cl_core.errors import InputError
from cl_core.methods import find_method
from cl_core.methods.contract import Replaying
from orchestration.model.class_names import known_as, require_unambiguous, rows_of_images
from orchestration.model.exported import ExportedModel
from orchestration.model.learned_images import LearnedImages


@dataclass(frozen=True)
class Update:
    added: dict[str, int]
    updated: dict[str, int]
    """Both count training images by class."""
    names: list[str]
    texts: list[str]
    rows: list[int]
    """The three list the classes of the updated model."""
    first_new_row: int
    scenario: Scenario
    """The model's tasks, without images, and then the update if it is a task. Labels are rows."""
    images: dict[str, np.ndarray]
    """The update's rows of the image table, by split, without those that are counted below."""
    is_task: bool
    learned_images: LearnedImages
    """Those of the updated model."""
    learned_before: int
    """Training images that the model has learned already, under the same label."""
    relabelled: list[int]
    """The training rows that it has learned under another label."""
    repeated: int
    """Test images that are training images too, of this update or an earlier one."""


def plan_update(exported: ExportedModel, new: Scenario) -> Update:
    """A method's own classes stay in consecutive rows, ahead of any that only the classifier knows."""
    (given,), known = new.tasks, exported.class_names
    require_unambiguous(new.class_names, exported.description)
    arriving = known_as(new.class_names, known)
    earlier, train = exported.learned_images(), given.rows["train"]
    as_known = replace(new, labels=rows_of_images(new, known, exported.rows))
    train = train[~earlier.has_as_labelled(as_known, train)]
    counts = Counter(arriving[label] for label in new.labels[train])
    if untaught := [name for name in arriving if name not in known and name not in counts]:
        raise InputError(f"The new class {untaught[0]!r} has no train image. Add some, or remove the class.")
    added = {name: count for name, count in counts.items() if name not in known}
    updated = {name: count for name, count in counts.items() if name in known}
    classes = _classes_of_task(exported, len(added), list(updated)) if counts else None
    first = exported.row_count if classes is None else exported.tasks[-1].classes.stop
    names = [*known, *added]
    text_of = dict(zip(arriving, new.class_texts, strict=True))
    texts = [*exported.description["class_texts"], *map(text_of.__getitem__, added)]
    rows = [row + len(added) * (row >= first) for row in exported.rows] + list(range(first, first + len(added)))

    def by_row(values: list[str]) -> list[str]:
        placed = dict(zip(rows, values, strict=True))
        return [placed.get(row, "") for row in range(exported.row_count + len(added))]

    labels = rows_of_images(new, names, rows)
    task = [] if classes is None else [Task(len(exported.tasks), classes, {"train": train}, given.name)]
    scenario = Scenario(new.table, [*exported.tasks, *task], labels, by_row(names), by_row(texts))
    learned = earlier.renumbered(dict(zip(exported.rows, rows, strict=False))).including(scenario, train)
    test = given.rows.get("test", train[:0])
    repeated = learned.has(scenario, test)
    return Update(
        added,
        updated,
        names,
        texts,
        rows,
        first,
        scenario,
        images=given.rows | {"train": train, "test": test[~repeated]},
        is_task=bool(task),
        learned_images=learned,
        learned_before=len(given.rows["train"]) - len(train),
        relabelled=train[earlier.in_classes().has(scenario, train)].tolist(),
        repeated=int(repeated.sum()),
    )


def _classes_of_task(exported: ExportedModel, added: int, updated: list[str]) -> range | None:
    """The update's labels as the method's next task, or None if only the classifier can take it."""
    config, taught = exported.description["config"], exported.tasks[-1].classes.stop
    if issubclass(method := find_method(config["method"]["name"]), Replaying):
        problem = "it learns by replaying earlier images, and a model holds none"
    elif method.takes_any_labels:
        is_mixed = updated and added + len(updated) > 1
        return range(0 if is_mixed else taught, taught + added)
    elif config["data"]["scenario"] == "domains":
        own = {name for name, row in zip(exported.class_names, exported.rows, strict=True) if row < taught}
        if not added and set(updated) == own:
            return range(taught)
        problem = "its heads learn domains of the very same classes, and this data has others or lacks some"
    elif updated:
        problem = f"it knows {some(updated)} already, and its heads cannot learn a class again"
    elif added == 1 and exported.description["trains"]:
        problem = "a head learns to tell classes apart, so add two or more at once"
    else:
        return range(taught, taught + added)
    if config["classifier"] == "own":
        raise InputError(
            f"This model of {config['method']['name']} cannot take the update: {problem}. "
            "A model of graft, or one with classifier=gaussian or classifier=ridge, takes any."
        )
    return None
