"""Turns what a source says about each image, as text, into an image table."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from cl_core.data.indexing.labels import visible
from cl_core.data.table import SPARE, TEST, TRAIN, UNSPLIT, Column, ImageStore, ImageTable
from cl_core.data.text import composed, counted, natural_order, some
from cl_core.errors import InputError

HEADINGS = {
    "path": ("path", "file", "filename", "filepath", "image", "imagepath", "imagefile", "img", "imgpath"),
    "label": ("label", "labels", "class", "classname", "category", "finelabel", "target"),
    "split": ("split",),
    "domain": ("domain",),
    "task": ("task", "taskid"),
}


def plain_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def find_column(headings: Sequence[str], role: str, origin: object, chosen: str = "auto") -> int | None:
    """The column that has the chosen name, or else the role's own name, or else another that is usual for it."""
    for wanted in [(role,), HEADINGS[role]] if chosen == "auto" else [(plain_heading(chosen),)]:
        found = [position for position, heading in enumerate(headings) if plain_heading(heading) in wanted]
        if len(found) > 1:
            first, second = (headings[position] for position in found[:2])
            way = "Choose with data.label_column." if role == "label" and len(wanted) > 1 else "Rename one."
            raise InputError(f"{origin} has the columns {first!r} and {second!r}, and either may be the {role}. {way}")
        if found:
            return found[0]
    return None


def tabulate(
    origin: object,
    images: ImageStore,
    paths: Sequence[str],
    labels: Sequence[str | None],
    splits: Sequence[str] | None = None,
    domains: Sequence[str] | None = None,
    tasks: Sequence[str] | None = None,
    *,
    layout: str,
    classes: Sequence[str] = (),
    notes: Sequence[str] = (),
    fingerprint: str = "",
    passed_over: Mapping[str, Sequence[str]] | None = None,
) -> ImageTable:
    """Build the table from a text per image and column.

    `splits` are values of SPLITS. `classes` is the source's own class order, if it has one, empty classes included.
    Without a fingerprint, the survey of the images makes one.
    """
    notes = list(notes)
    labelled = np.array([label is not None for label in labels], bool)
    if not labelled.any():
        raise InputError(f"{origin} has no labelled image.")
    if unlabelled := np.flatnonzero(~labelled).tolist():
        where = some([images.where(row) for row in unlabelled], 3)
        notes.append(f"left out {counted(len(unlabelled), 'image')} without a label: {where}.")
    stand_in = labels[int(labelled.argmax())] or ""
    named = _column([stand_in if label is None else label for label in labels], "class", origin, classes)
    if empty := sorted({composed(name) for name in classes} - set(named.names), key=natural_order):
        notes.append(f"left out {counted(len(empty), 'empty class')} of {origin}: {some(empty)}.")
    present = set() if splits is None else {split for split, known in zip(splits, labelled, strict=True) if known}
    codes = _split_codes(present, origin, notes)
    numbers = [UNSPLIT] * len(labels) if splits is None else [codes.get(split, SPARE) for split in splits]
    validation = np.flatnonzero(labelled & np.equal(numbers, SPARE)).tolist()
    spare = {"without a label": unlabelled, "in a validation split beside a test split": validation}
    return ImageTable(
        images=images,
        names=[composed(path.rpartition("/")[2]) for path in paths],
        labels=named.codes,
        splits=np.where(labelled, numbers, SPARE),
        class_names=named.names,
        fingerprint=fingerprint,
        domains=None if domains is None else _column(domains, "domain", origin),
        tasks=None if tasks is None else _column(tasks, "task", origin),
        layout=layout,
        notes=notes,
        passed_over=passed_over or {},
        spare={reason: rows for reason, rows in spare.items() if rows},
    )


def _split_codes(present: Collection[str], origin: object, notes: list[str]) -> dict[str, int]:
    if len(present) < 2:
        return dict.fromkeys(present, UNSPLIT)
    if "train" not in present:
        raise InputError(f"{origin} has test and validation images, but none for training.")
    if len(present) == 2:
        return {"train": TRAIN, "test": TEST, "validation": TEST}
    notes.append(f"left out the validation images of {origin}. data.validation holds out training images instead.")
    return {"train": TRAIN, "test": TEST}


def _column(texts: Sequence[str], noun: str, origin: object, order: Sequence[str] = ()) -> Column:
    spelling = {text: composed(text) for text in set(texts)}
    if garbled := [text for text in spelling if re.search("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", text)]:
        raise InputError(f"{origin} has the {noun} {min(garbled)!r}, which is not printable UTF-8. Rename it.")
    given = {composed(name): position for position, name in enumerate(order)}
    names = sorted(set(spelling.values()), key=lambda name: (given.get(name, len(given)), natural_order(name)))
    require_spelled_alike(names, noun, origin)
    numbers = {name: number for number, name in enumerate(names)}
    return Column(np.fromiter((numbers[spelling[text]] for text in texts), np.int64, len(texts)), names)


def require_spelled_alike(names: Collection[str], noun: str, origin: object) -> None:
    seen: dict[str, str] = {}
    for name in names:
        # Single letters are the classes of handwriting, where case is meant.
        if len(name) > 1 and (other := seen.setdefault(visible(name).casefold(), name)) != name:
            raise InputError(
                f"{origin} has the {noun} names {other!r} and {name!r}, which differ only in letter case or spaces. "
                f"Spell them alike if they are one {noun}, or rename one."
            )
