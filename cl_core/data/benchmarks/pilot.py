"""A copy of a benchmark as PILOT (Sun et al., 2023) splits it: class folders under `train/` and `test/`."""

from dataclasses import replace
from pathlib import Path

from cl_core.data.benchmarks.class_texts import with_class_texts
from cl_core.data.indexing.folders import read_folders
from cl_core.data.indexing.walking import walk
from cl_core.data.progress import Report
from cl_core.data.table import ImageTable
from cl_core.errors import InputError


def is_copy(path: Path) -> bool:
    return (path / "train").is_dir() and (path / "test").is_dir()


def read(copy: Path | None, report: Report) -> ImageTable:
    if not (copy and is_copy(copy)):
        raise InputError(
            "data.split is pilot, which has no download. Set data.source to your copy of PILOT's data set: "
            "the folder that holds train/ and test/."
        )
    return with_class_texts(replace(read_folders(walk(copy), "split/class"), layout="PILOT's split"))
