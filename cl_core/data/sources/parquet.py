"""Reads Parquet as Hugging Face writes it: a column of {bytes, path}, and labels whose names may be in the metadata.

Parquet gives rows only in large groups, so the images are copied once into the cache, where each can be read alone.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cl_core.data.cache import cache_key, digest_of
from cl_core.data.indexing.columns import find_column, tabulate
from cl_core.data.indexing.labels import SPREADSHEET_ERROR, require_single_labels, unify_spellings, visible
from cl_core.data.indexing.split_names import SPLITS, paired_names, split_mentioned, split_named, unread_splits_note
from cl_core.data.progress import Report
from cl_core.data.stores import EncodedStore, FileStore, PackedStore, packed_folder
from cl_core.data.table import ImageTable
from cl_core.errors import InputError

_ROWS_AT_ONCE = 32
_NUMBERED_SHARD = re.compile(r"(?P<stem>.*?)(?P<number>[0-9]{1,9})[-_]of[-_](?P<total>[0-9]{1,9})[^/]*")


@dataclass(frozen=True)
class _Shard:
    file: Path
    image_column: str
    texts: dict[str, list[Any]]
    """A value for each row, by role."""
    label_values: list[Any]
    """The labels as they are stored, which may be indices into `classes`."""
    classes: list[str]
    unused_columns: dict[str, set[str]]
    """Each with some of its distinct texts."""
    has_split_phrases: bool
    """Its split column is read, and says `training_set` or the like."""


def holds_images(file: Path) -> bool:
    with _opened(file) as parquet:
        return bool(_image_columns(parquet.schema_arrow))


def rows_of(file: Path) -> list[dict[str, Any]]:
    """The rows of a table that only lists images."""
    with _opened(file) as parquet:
        return parquet.read().to_pylist()


def read_parquet(folder: Path, names: list[str], label_column: str, report: Report) -> ImageTable:
    shards = [_read_shard(folder / name, split, label_column) for name, split in _with_splits(folder, names)]
    origin = folder if len(shards) > 1 else shards[0].file
    for shard in shards:
        if differing := shard.texts.keys() ^ shards[0].texts.keys():
            raise InputError(f"Only one of {shard.file} and {shards[0].file} has a {min(differing)}. Make them agree.")
    stored = {role: [text for shard in shards for text in shard.texts[role]] for role in shards[0].texts}
    labels, classes, class_texts, notes = _labels(shards, origin)
    texts: dict[str, list[Any]] = stored | {"label": labels}
    if not classes:
        rows = [(shard.file, row) for shard in shards for row in range(1, len(shard.texts["path"]) + 1)]
        require_single_labels(labels, texts["path"], lambda row: f"Row {rows[row][1]} of {rows[row][0]}")
    for role in ("label", "domain", "task"):
        if role in texts:
            texts[role], found = unify_spellings(texts[role], role, origin)
            notes += found
    digest = digest_of([shard.file for shard in shards])
    packed = packed_folder(cache_key(digest), lambda draft: _pack(shards, draft, report))
    store = PackedStore.at(packed, [(str(shard.file), len(shard.texts["path"])) for shard in shards])
    is_embedded = bool(store.offsets[-1])
    images: EncodedStore = store if is_embedded else FileStore(folder, texts["path"])
    # The files' digest alone stands for their plainest reading, so that no run on that one resumes on another.
    has_splits = len(set(texts.get("split", ()))) > 1
    has_phrases = has_splits and (_splits_by_phrase(names) or any(shard.has_split_phrases for shard in shards))
    is_plain = texts == stored and not has_phrases
    unused = list(dict.fromkeys(column for shard in shards for column in shard.unused_columns))
    for column in () if has_splits else unused:
        notes += unread_splits_note(origin, column, {v for s in shards for v in s.unused_columns.get(column, ())})
    table = tabulate(
        origin,
        images,
        texts["path"],
        texts["label"],
        *map(texts.get, ("split", "domain", "task")),
        layout=f"Parquet with {', '.join(role for role in texts if role != 'path')}",
        classes=classes,
        notes=notes,
        fingerprint=(digest if is_plain else cache_key(digest, texts)) if is_embedded else "",
        passed_over={"columns that are not read": unused} if unused else {},
    )
    return replace(table, class_texts=class_texts)


def describe_missing_shards(folder: Path, names: list[str]) -> str | None:
    """What is wrong, if names such as `train-00000-of-00003` do not make up whole sets."""
    sets: dict[str, list[re.Match[str]]] = defaultdict(list)
    for match in filter(None, map(_NUMBERED_SHARD.fullmatch, names)):
        sets[match["stem"]].append(match)
    for first, *others in sets.values():
        total, numbers = int(first["total"]), {int(first["number"])}
        for other in others:
            if int(other["total"]) != total or int(other["number"]) in numbers:
                return f"{folder / first[0]} and {other[0]} are shards of different versions of the data."
            numbers.add(int(other["number"]))
        if len(numbers) < total:
            return f"{folder / first[0]} is one of {total:,} shards, but data.source has only {len(numbers):,} of them."
    return None


def _split_word(name: str) -> str | None:
    words = (word for part in reversed(name.lower().split("/")) for word in re.findall("[a-z]+", part))
    return next((SPLITS[word] for word in words if word in SPLITS), None)


def _splits_by_phrase(names: list[str]) -> bool:
    """Whether the names give their splits only as in `trainset` and `testset`."""
    stems = {part for name in names for part in name.rpartition(".")[0].split("/")}
    return not all(map(_split_word, names)) and bool(paired_names(stems))


def _with_splits(folder: Path, names: list[str]) -> list[tuple[str, str | None]]:
    """Each file with the split that its name or its folder gives, the training files first."""
    splits = {name: _split_word(name) for name in names}
    for name in names if _splits_by_phrase(names) else ():
        splits[name] = splits[name] or next(filter(None, map(split_mentioned, reversed(name.split("/")))), None)
    homes = sorted({"/".join(part for part in name.split("/")[:-1] if not split_named(part)) for name in names})
    if len(homes) > 1:
        raise InputError(
            f"{folder} has Parquet files in {homes[0] or '.'} and in {homes[1]}, which may be different data sets. "
            "Set data.source to one of them."
        )
    if any(splits.values()) and (unnamed := [name for name in names if not splits[name]]):
        raise InputError(f"{folder / unnamed[0]} belongs to no split. Put train, test or val in its name, or move it.")
    return sorted(splits.items(), key=lambda item: item[1] != "train")


def _labels(shards: list[_Shard], origin: Path) -> tuple[list[str | None], list[str], dict[str, str], list[str]]:
    """Each row's class or None, the class order, the plain names of renamed classes, and warnings."""
    numbers = {v for shard in shards if not shard.classes for v in shard.label_values if isinstance(v, int | float)}
    # -1 marks a missing label, except among other negative labels or as the counterpart of +1.
    minus_one_is_missing = {n for n in numbers if n < 0} == {-1} and {n for n in numbers if n >= 0} != {1}
    notes = [f"{origin} has the label -1, which is read as no label. Store labels as text if it is a class."]
    notes = notes if minus_one_is_missing else []
    shared = _shared_names(shards)
    labels: list[str | None] = []
    classes, plain_names = list[str](), dict[str, str]()
    for shard in shards:
        renamed = {index: f"{shard.classes[index]} ({index})" for index in shared[tuple(shard.classes)]}
        plain_names |= {name: shard.classes[index] for index, name in renamed.items()}
        classes += [renamed.get(index, name) for index, name in enumerate(shard.classes)]
        for value, text in zip(shard.label_values, shard.texts["label"], strict=True):
            is_missing = text is None or _marks_no_label(text) or value != value  # NaN is not equal to itself
            labels.append(None if is_missing or (value == -1 and minus_one_is_missing) else renamed.get(value, text))
    if plain_names:
        notes.append(f"{origin} gives several labels one name, so they are told apart as {', '.join(plain_names)}.")
    return labels, list(dict.fromkeys(classes)), plain_names, notes


def _marks_no_label(text: str) -> bool:
    return not visible(text) or bool(SPREADSHEET_ERROR.fullmatch(text))


def _shared_names(shards: list[_Shard]) -> dict[tuple[str, ...], list[int]]:
    """Per list of class names, the indices in use that have another's name, as ImageNet's two `crane` do."""
    in_use: dict[tuple[str, ...], set[int]] = defaultdict(set)
    for shard in shards:
        in_use[tuple(shard.classes)] |= set(shard.label_values) & set(range(len(shard.classes)))
    shared = {}
    for names, indices in in_use.items():
        by_name = defaultdict(list)
        for index in sorted(map(int, indices)):
            name = visible(names[index])
            by_name[name.casefold() if len(name) > 1 else name].append(index)
        shared[names] = [index for group in by_name.values() if len(group) > 1 for index in group]
    return shared


@contextmanager
def _opened(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False) as parquet:
            yield parquet
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} cannot be read as Parquet: {' '.join(str(error).split())}") from None


def _image_columns(schema: pa.Schema) -> list[str]:
    def is_encoded(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return "bytes" in kind.names
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    found = [field.name for field in schema if is_encoded(field.type)]
    return [name for name in found if name.lower() in ("image", "img")] or found


def _read_shard(file: Path, split: str | None, label_column: str) -> _Shard:
    with _opened(file) as parquet:
        schema = parquet.schema_arrow
        listed = f"Its columns are {', '.join(schema.names)}."
        if len(candidates := _image_columns(schema)) != 1:
            raise InputError(f"{file} needs one column of encoded images, best named image. {listed}")
        image = candidates[0]
        texts: dict[str, list[Any]] = {"path": [""] * parquet.metadata.num_rows}
        if "path" in getattr(schema.field(image).type, "names", ()):
            texts["path"] = [path or "" for path in parquet.read([f"{image}.path"]).flatten()[0].to_pylist()]
        classes: list[str] = []
        label_values: list[Any] = []
        read = {image}
        for role in ("label", "split", "domain", "task"):
            position = find_column(schema.names, role, file, label_column if role == "label" else "auto")
            if position is not None:
                column = schema.names[position]
                read.add(column)
                names, values = _class_names(schema, column), parquet.read([column])[0].to_pylist()
                texts[role] = _texts(values, names, f"The column {column} of {file}")
                if role == "label":
                    classes, label_values = names, values
                elif empty := [row for row, text in enumerate(texts[role]) if not text or values[row] != values[row]]:
                    raise InputError(f"Row {empty[0] + 1} of {file} has no {role}.")
        unused = {field.name: _distinct_texts(parquet, field) for field in schema if field.name not in read}
    if "label" not in texts:
        raise InputError(f"{file} has no label column. {listed} Name one with data.label_column.")
    unknown = [text for text in texts.get("split", ()) if not split_named(text)]
    if unknown and not split:
        raise InputError(f"{file} has the split {unknown[0]!r}. Use train, test or val.")
    has_split_phrases = not unknown and any(text.lower() not in SPLITS for text in texts.get("split", ()))
    if unknown:
        unused["split"] = set(texts["split"])
    if "split" in texts and not unknown:
        texts["split"] = [split_named(text) for text in texts["split"]]
        # Hugging Face calls a lone table `train` whatever it holds, so only another name can contradict the column.
        if split not in (None, SPLITS["train"]) and set(texts["split"]) - {split}:
            raise InputError(f"The name of {file} and its split column disagree. Rename it, or drop the column.")
    elif split:
        texts["split"] = [split] * len(texts["path"])
    return _Shard(file, image, texts, label_values, classes, unused, has_split_phrases)


def _distinct_texts(parquet: pq.ParquetFile, column: pa.Field) -> set[str]:
    """The values of a column of text, or enough of them to tell that it does not hold splits."""
    found: set[str] = set()
    kind = column.type
    if (kind.value_type if pa.types.is_dictionary(kind) else kind) in (pa.string(), pa.large_string()):
        for batch in parquet.iter_batches(1024, columns=[column.name]):
            if len(found := found | set(batch[0].drop_null().to_pylist())) >= 10:
                break
    return found


def _class_names(schema: pa.Schema, column: str) -> list[str]:
    with suppress(KeyError, TypeError, ValueError):
        return [str(name) for name in json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"]]
    return []


def _texts(values: list[Any], names: list[str], origin: str) -> list[str | None]:
    """The values as text, by `names` if they are indices. A negative index is Hugging Face's missing label."""

    @cache
    def text_of(value: Any) -> str | None:
        if not (names and isinstance(value, int)):
            return None if value in (None, "") else str(value)
        if value >= len(names):
            raise InputError(f"{origin} holds {value}, but its metadata names only {len(names)} classes.")
        return names[value] if value >= 0 else None

    if any(isinstance(value, list | dict | bytes) for value in values):
        raise InputError(f"{origin} should hold one text or number for each image.")
    return [text_of(value) for value in values]


def _pack(shards: list[_Shard], folder: Path, report: Report) -> None:
    def images() -> Iterator[bytes]:
        done, total = 0, sum(len(shard.texts["path"]) for shard in shards)
        for shard in shards:
            with _opened(shard.file) as parquet:
                for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=[shard.image_column], use_threads=False):
                    for cell in batch[0].to_pylist():
                        yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""
                    report("Indexing Parquet", done := done + len(batch), total)

    folder.mkdir()
    PackedStore.pack(folder, images())
