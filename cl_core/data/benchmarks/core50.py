"""CORe50 (Lomonaco and Maltoni, 2017): 50 objects filmed in 11 sessions, which are its domains."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cl_core.data.benchmarks.downloading import Published
from cl_core.data.benchmarks.locating import locate
from cl_core.data.indexing.folders import read_folders
from cl_core.data.indexing.walking import walk
from cl_core.data.progress import Report
from cl_core.data.table import TEST, TRAIN, ImageTable

ARCHIVE = Published(
    "http://bias.csr.unibo.it/maltoni/download/core50/core50_128x128.zip", "md5:745f3373fed08d69343f1058ee559e13"
)
_TEST_DOMAINS = ("s3", "s7", "s10")


def read(copy: Path | None, report: Report) -> ImageTable:
    table = read_folders(walk(locate(ARCHIVE, "core50_128x128", "s1/o1", copy, report)), "domain/class")
    assert table.domains
    is_test = np.isin(table.domains.names, _TEST_DOMAINS)[table.domains.codes]
    return replace(table, splits=np.where(is_test, TEST, TRAIN), layout="CORe50 with its official split")
