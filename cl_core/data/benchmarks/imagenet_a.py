"""ImageNet-A (Hendrycks et al., 2021). It has no official split, so `data.test_share` of each class is drawn."""

from dataclasses import replace
from pathlib import Path

from cl_core.data.benchmarks.class_texts import with_class_texts
from cl_core.data.benchmarks.downloading import Published
from cl_core.data.benchmarks.locating import locate
from cl_core.data.indexing.folders import read_folders
from cl_core.data.indexing.walking import walk
from cl_core.data.progress import Report
from cl_core.data.table import ImageTable

ARCHIVE = Published(
    "https://people.eecs.berkeley.edu/~hendrycks/imagenet-a.tar", "md5:c3e55429088dc681f30d81f4726b6595", 687_552_512
)


def read(copy: Path | None, report: Report) -> ImageTable:
    table = read_folders(walk(locate(ARCHIVE, "imagenet-a", "n0*/*.jpg", copy, report)), "class")
    return with_class_texts(replace(table, layout="ImageNet-A with a split drawn by Perennial"))
