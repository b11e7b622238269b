"""Parquet files in the Hugging Face layout: an `image` column of {bytes, path} and a `label` column."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from cl_core.data.table import TEST, TRAIN, ImageTable
from cl_core.errors import InputError


@dataclass(frozen=True)
class EncodedStore:
    encoded: pa.ChunkedArray

    def open(self, row: int) -> Image.Image:
        return Image.open(io.BytesIO(self.encoded[row].as_py())).convert("RGB")


def read_parquet(folder: Path) -> ImageTable:
    tables, splits, digest = [], [], hashlib.sha256()
    for name, split in (("train", TRAIN), ("test", TEST)):
        files = sorted(folder.rglob(f"{name}*.parquet"))
        if not files:
            raise InputError(f"{folder} has no {name}*.parquet file.")
        for file in files:
            digest.update(file.read_bytes())
            tables.append(pq.read_table(file, columns=["image", "label"]).flatten())
            splits += [split] * len(tables[-1])
    table = pa.concat_tables(tables)
    class_names, labels = np.unique(table["label"].to_pylist(), return_inverse=True)
    return ImageTable(
        images=EncodedStore(table["image.bytes"]),
        names=[name or "" for name in table["image.path"].to_pylist()],
        labels=labels,
        splits=np.array(splits),
        class_names=[str(name) for name in class_names],
        fingerprint=digest.hexdigest(),
    )
