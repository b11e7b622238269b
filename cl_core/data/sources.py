"""Finds the reader for `data.source`."""

from pathlib import Path

from cl_core.data.table import ImageTable
from cl_core.errors import InputError


def open_source(source: str) -> ImageTable:
    from cl_core.data.digits import read_digits
    from cl_core.data.parquet import read_parquet

    if source == "digits":
        return read_digits()
    if not Path(source).is_dir():
        raise InputError(f"data.source is {source!r}, which is neither `digits` nor a folder.")
    return read_parquet(Path(source))
