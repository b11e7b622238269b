"""Parquet files as Hugging Face writes them: a column of {bytes, path}, and labels whose names may be in the metadata.

Parquet gives rows only in large groups, so the images are copied once into the cache, where each can be read alone.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cl_core.data.cache import cache_folder, cache_key, made_once, stamp
from cl_core.data.progress import Report
from cl_core.data.sources.columns import SPLITS, find_column, tabulate
from cl_core.data.stores import EncodedStore, FileStore, PackedStore
from cl_core.data.table import ImageTable
from cl_core.errors import InputError

_ROWS_AT_ONCE = 32


@dataclass(frozen=True)
class _Shard:
    file: Path
    image_column: str
    texts: dict[str, list[Any]]
    """A value for each row, by role."""
    classes: list[str]


def holds_images(file: Path) -> bool:
    with _opened(file) as parquet:
        return bool(_image_columns(parquet.schema_arrow))


def read_parquet(folder: Path, names: list[str], label_column: str, report: Report) -> ImageTable:
    shards = [_read_shard(folder / name, split, label_column) for name, split in _with_splits(folder, names)]
    origin = folder if len(shards) > 1 else shards[0].file
    for shard in shards:
        if differing := shard.texts.keys() ^ shards[0].texts.keys():
            raise InputError(f"Only one of {shard.file} and {shards[0].file} has a {min(differing)}. Make them agree.")
    texts = {role: [text for shard in shards for text in shard.texts[role]] for role in shards[0].texts}
    digest = _digest([shard.file for shard in shards])
    packed = made_once(cache_folder() / "packed" / cache_key(digest), lambda draft: _pack(shards, draft, report))
    store = PackedStore.at(packed, [(str(shard.file), len(shard.texts["path"])) for shard in shards])
    is_embedded = bool(store.offsets[-1])
    images: EncodedStore = store if is_embedded else FileStore(folder, texts["path"])
    return tabulate(
        origin,
        images,
        texts["path"],
        texts["label"],
        *map(texts.get, ("split", "domain", "task")),
        layout=f"Parquet with {', '.join(role for role in texts if role != 'path')}",
        classes=list(dict.fromkeys(name for shard in shards for name in shard.classes)),
        fingerprint=digest if is_embedded else "",
    )


def _with_splits(folder: Path, names: list[str]) -> list[tuple[str, str | None]]:
    """Each file with the split that its name or its folder gives, the training files first."""
    splits = {}
    for name in names:
        words = (word for part in reversed(name.lower().split("/")) for word in re.findall("[a-z]+", part))
        splits[name] = next((SPLITS[word] for word in words if word in SPLITS), None)
    homes = sorted({"/".join(part for part in name.split("/")[:-1] if part.lower() not in SPLITS) for name in names})
    if len(homes) > 1:
        raise InputError(
            f"{folder} has Parquet files in {homes[0] or '.'} and in {homes[1]}, which may be different data sets. "
            "Set data.source to one of them."
        )
    if any(splits.values()) and (unnamed := [name for name in names if not splits[name]]):
        raise InputError(f"{folder / unnamed[0]} belongs to no split. Put train, test or val in its name, or move it.")
    return sorted(splits.items(), key=lambda item: item[1] != "train")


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
        classes = []
        for role in ("label", "split", "domain", "task"):
            position = find_column(schema.names, role, file, label_column if role == "label" else "auto")
            if position is not None:
                column = schema.names[position]
                names = _class_names(schema, column)
                texts[role] = _texts(parquet.read([column])[0].to_pylist(), names, f"The column {column} of {file}")
                classes += names if role == "label" else []
                if role != "label" and None in texts[role]:
                    raise InputError(f"Row {texts[role].index(None) + 1} of {file} has no {role}.")
    if "label" not in texts:
        raise InputError(f"{file} has no label column. {listed} Name one with data.label_column.")
    unknown = [text for text in texts.get("split", ()) if text.lower() not in SPLITS]
    if unknown and not split:
        raise InputError(f"{file} has the split {unknown[0]!r}. Use train, test or val.")
    if "split" in texts and not unknown:
        texts["split"] = [SPLITS[text.lower()] for text in texts["split"]]
        # Hugging Face calls a lone table `train` whatever it holds, so only another name can contradict the column.
        if split not in (None, SPLITS["train"]) and set(texts["split"]) - {split}:
            raise InputError(f"The name of {file} and its split column disagree. Rename it, or drop the column.")
    elif split:
        texts["split"] = [split] * len(texts["path"])
    return _Shard(file, image, texts, classes)


def _class_names(schema: pa.Schema, column: str) -> list[str]:
    with suppress(KeyError, TypeError, ValueError):
        return [str(name) for name in json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]["names"]]
    return []


def _texts(values: list[Any], names: list[str], origin: str) -> list[str | None]:
    """Hugging Face marks a missing label with -1."""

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


def _digest(files: list[Path]) -> str:
    def write(draft: Path) -> None:
        digest = hashlib.sha256()
        for file in files:
            with file.open("rb") as stream:
                while block := stream.read(1 << 20):
                    digest.update(block)
        draft.write_text(digest.hexdigest())

    return made_once(cache_folder() / "digests" / cache_key(*map(stamp, files)), write).read_text()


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
