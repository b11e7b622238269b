"""Joins the tables of several sources into one."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from cl_core.data.cache import cache_key
from cl_core.data.digests import image_digests
from cl_core.data.indexing.columns import require_spelled_alike
from cl_core.data.stores import JoinedStore
from cl_core.data.table import Column, ImageTable
from cl_core.data.text import composed
from cl_core.errors import InputError


def joined(tables: Sequence[ImageTable], sources: Sequence[str], *, merge_classes: bool) -> ImageTable:
    sizes = [len(table.labels) for table in tables]
    starts = np.cumsum([0, *sizes[:-1]]).tolist()
    origin = Column(np.repeat(np.arange(len(tables)), sizes), _short_names(sources))
    renamed = _class_names(tables, origin.names, merge_classes)
    numbers = {name: number for number, name in enumerate(dict.fromkeys(name for own in renamed for name in own))}
    own_names = {
        numbers[new]: old
        for table, names in zip(tables, renamed, strict=True)
        for old, new in zip(table.class_names, names, strict=True)
    }
    words = {name: text for table in tables for name, text in table.class_texts.items()}
    labels = []
    unreadable: dict[int, str] = {}
    spare: dict[str, list[int]] = {}
    passed_over: dict[str, Sequence[str]] = {}
    for table, names, start, source in zip(tables, renamed, starts, origin.names, strict=True):
        labels.append(np.array([numbers[name] for name in names])[table.labels])
        unreadable |= {start + row: reason for row, reason in table.unreadable.items()}
        passed_over |= {f"{reason}, in {source}": files for reason, files in table.passed_over.items()}
        for reason, rows in table.spare.items():
            spare.setdefault(reason, []).extend(start + row for row in rows)
    digests = np.concatenate([image_digests(table, np.arange(len(table.labels))) for table in tables])
    twins = np.unique(digests[:, 0], return_inverse=True)[1]
    twins[list(unreadable)] = -1 - np.arange(len(unreadable))
    return ImageTable(
        images=JoinedStore([table.images for table in tables], starts, digests),
        names=[name for table in tables for name in table.names],
        labels=np.concatenate(labels),
        splits=np.concatenate([table.splits for table in tables]),
        class_names=list(numbers),
        fingerprint=cache_key([table.fingerprint for table in tables], list(numbers)),
        domains=origin,
        sources=origin,
        class_texts={name: words.get(own_names[label], own_names[label]) for name, label in numbers.items()},
        own_names=own_names,
        twins=twins,
        unreadable=unreadable,
        layout="; ".join(f"{table.layout} ({name})" for table, name in zip(tables, origin.names, strict=True)),
        notes=[note for table in tables for note in table.notes],
        passed_over=passed_over,
        spare=spare,
        pixel_ranges=tables[-1].pixel_ranges,
    )


def _short_names(sources: Sequence[str]) -> list[str]:
    """Without their folders, which a model should not show. Where those alone tell them apart, they are numbered."""
    names = [composed(PurePath(source).name) for source in sources]
    return names if len(set(names)) == len(names) else [f"source {number + 1}" for number in range(len(names))]


def _class_names(tables: Sequence[ImageTable], sources: Sequence[str], merge: bool) -> list[list[str]]:
    """Each table's names in the joined one. A name that several have, and that is not merged, gets its source's."""
    uses = Counter(name for table in tables for name in table.class_names)
    if merge:
        require_spelled_alike(uses, "class", "data.source")
    if merge and max(uses.values()) == 1:
        raise InputError("data.merge_classes is on, but no two sources share a class name. Spell them alike.")
    renamed = [
        [name if merge or uses[name] == 1 else f"{name} ({source})" for name in table.class_names]
        for table, source in zip(tables, sources, strict=True)
    ]
    name, count = Counter(name for own in renamed for name in own).most_common(1)[0]
    if count > 1 and not merge:
        raise InputError(f"Two classes of different sources would both be named {name!r}. Rename one.")
    return renamed
