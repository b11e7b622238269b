"""Changes an exported model without its training images: renames and merges classes, joins models, forgets images."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image

from cl_core.data.progress import Report
from cl_core.data.scenario import Scenario, Task
from cl_core.data.table import ImageStore, ImageTable
from cl_core.data.text import counted
from cl_core.errors import InputError
from cl_core.training.editing import forget, join, regroup
from orchestration.model.class_names import known_as
from orchestration.model.exported import ExportedModel
from orchestration.model.learned_images import LearnedImages
from orchestration.model.saving import recorded_update, write_successor
from orchestration.storage.folder import Folder

_FREE_TO_DIFFER = ("data.", "train.", "calibration.", "images.augment", "backbone.name", "backbone.weights", "method.")


def write_without(out: Folder, exported: ExportedModel, removed: list[str]) -> dict[str, Any]:
    """Write the model without the classes of these names, and return its description, as all these functions do."""
    model, changes = exported.as_stored(), recorded_update(exported, removed=removed) | _listed(exported, removed)
    changes["learned_images"] = exported.learned_images().renumbered({row: row for row in changes["class_rows"]})
    # With the rows of classes that were merged into others, for which the method may still keep something.
    model.remove_classes(sorted(set(range(exported.row_count)) - set(changes["class_rows"])))
    return write_successor(out, model, exported, changes)


def write_renamed(out: Folder, exported: ExportedModel, renamed: dict[str, str]) -> dict[str, Any]:
    """Classes that end up with the same name are merged."""
    names, model = [renamed.get(name, name) for name in exported.class_names], exported.as_stored()
    row_of: dict[str, int] = {}
    labels = {row: row_of.setdefault(name, row) for name, row in zip(names, exported.rows, strict=True)}
    text_of = dict(zip(exported.class_names, exported.description["class_texts"], strict=True))
    text_of |= {name: name.replace("_", " ") for name in renamed.values()}
    changes = recorded_update(exported, renamed=renamed) | {
        "class_names": list(row_of),
        "class_texts": [text_of[name] for name in row_of],
        "class_rows": list(row_of.values()),
        "learned_images": exported.learned_images().renumbered(labels),
    }
    if len(row_of) < len(names):
        regroup(model, torch.tensor([labels.get(row, row) for row in range(exported.row_count)]), exported.row_count)
    else:
        changes["tasks"] = exported.description["tasks"]
    return write_successor(out, model, exported, changes)


def write_joined(out: Folder, first: ExportedModel, second: ExportedModel) -> dict[str, Any]:
    """Join two frozen models. Classes of the same name become one."""
    _require_alike(first, second)
    images, others = first.learned_images(), second.learned_images()
    if shared := len(np.intersect1d(images.records[:, 0], others.records[:, 0])):
        raise InputError(
            f"Both models have learned the same {counted(shared, 'image')}, which would count twice. "
            "Take them out of one with `perennial forget`."
        )
    arriving = known_as(second.class_names, first.class_names)
    texts = zip(arriving, second.description["class_texts"], strict=True)
    new = {name: text for name, text in texts if name not in first.class_names}
    task = Task(len(first.tasks), range(first.row_count, first.row_count + len(new)), {})
    row_of = dict(zip([*first.class_names, *new], [*first.rows, *task.classes], strict=True))
    labels = {row: row_of[name] for name, row in zip(arriving, second.rows, strict=True)}
    model = first.as_stored()
    join(model, second.as_stored(), torch.tensor([labels.get(row, 0) for row in range(second.row_count)]), task)

    others, name_at = others.renumbered(labels), {row: name for name, row in row_of.items()}
    counts = Counter(name_at[row] for row in others.records[:, 2].tolist())
    added, updated = ({name: n for name, n in counts.items() if (name in new) is is_new} for is_new in (True, False))
    changes = recorded_update(first, added=added, updated=updated, task=task.index)
    changes["tasks"].append({"name": None, "classes": [task.classes.start, task.classes.stop], "test_accuracy": None})
    ranges = None if first.pixel_ranges is None else {**(second.pixel_ranges or {}), **first.pixel_ranges}
    changes |= {
        "class_names": list(row_of),
        "class_texts": [*first.description["class_texts"], *new.values()],
        "class_rows": list(row_of.values()),
        "preprocessing": first.description["preprocessing"] | {"pixel_ranges": ranges},
        "learned_images": images.joined(others),
    }
    return write_successor(out, model, first, changes)


def write_forgetting(out: Folder, exported: ExportedModel, tables: list[ImageTable], report: Report) -> dict[str, Any]:
    """Take the tables' images out of a frozen model, under whichever labels and however often it learned them."""
    learned = exported.learned_images()
    place_of = {
        pixels: (table.images, row)
        for table in tables
        for row, pixels in enumerate(learned.identities(table, np.arange(len(table.labels))))
    }
    is_gone = np.isin(learned.records[:, 0], np.array(list(place_of), np.int64))
    gone, rest = learned.records[is_gone], LearnedImages(learned.records[~is_gone])
    if not len(gone):
        raise InputError(f"The model has learned none of these {counted(len(place_of), 'image')}.")
    if not len(rest.records):
        raise InputError("These are all the images that the model has learned. Delete the model instead.")
    chosen, model = _Chosen([place_of[pixels] for pixels in gone[:, 0].tolist()]), exported.as_stored()
    images = ImageTable(chosen, [], gone[:, 2], np.zeros(len(gone)), [], "")
    forget(model, Scenario(images, [], gone[:, 2].copy(), [], []), report)
    left = set(rest.records[:, 2].tolist())
    emptied = {name: row for name, row in zip(exported.class_names, exported.rows, strict=True) if row not in left}
    if emptied:
        model.remove_classes(list(emptied.values()))
    known = set(gone[:, 0].tolist())
    unknown = sum(pixels not in known for pixels in place_of)
    changes = recorded_update(exported, forgotten=len(gone), emptied=list(emptied), never_learned=unknown)
    return write_successor(out, model, exported, changes | _listed(exported, list(emptied)) | {"learned_images": rest})


@dataclass(frozen=True)
class _Chosen:
    """Some images of other stores."""

    places: list[tuple[ImageStore, int]]

    def open(self, row: int) -> Image.Image:
        store, own = self.places[row]
        return store.open(own)

    def where(self, row: int) -> str:
        store, own = self.places[row]
        return store.where(own)


def _listed(exported: ExportedModel, without: list[str]) -> dict[str, Any]:
    """The description's lists of classes, without those of these names."""
    known = exported.class_names
    listings = {"class_names": known, "class_texts": exported.description["class_texts"], "class_rows": exported.rows}
    return {
        key: [value for name, value in zip(known, values, strict=True) if name not in without]
        for key, values in listings.items()
    }


def _require_alike(first: ExportedModel, second: ExportedModel) -> None:
    """Refuse models whose sums are of different features."""

    def particulars(model: ExportedModel) -> dict[str, Any]:
        config = model.config()
        values = {key: value for key, value in config.identity().items() if not key.startswith(_FREE_TO_DIFFER)}
        values |= {"seed": config.seed if config.classifier == "ridge" else None}
        values |= {"the backbone's weights": model.description["backbone_fingerprint"]}
        values |= {"data.white_level=per-image": model.pixel_ranges is None}
        return values | {f"the range of {kind} pixels": list(own) for kind, own in (model.pixel_ranges or {}).items()}

    own, other = particulars(first), particulars(second)
    if key := next((key for key in own if own[key] != other.get(key, own[key])), None):
        raise InputError(
            f"The models differ in {key} ({own[key]} and {other[key]}), so their statistics do not add up. "
            "Train both with the same settings."
        )
