"""The field's data sets, downloaded or in a copy that the user has."""

from pathlib import Path

from cl_core.data.benchmarks import (
    cifar100,
    core50,
    cub200,
    domainnet,
    grocery,
    gtsrb,
    imagenet_a,
    imagenet_r,
    omniglot,
    pilot,
)
from cl_core.data.progress import Report
from cl_core.data.table import ImageTable
from cl_core.errors import InputError

_BENCHMARK_OF_SPLIT = {
    "imagenet-r-cpg": "imagenet-r",
    "imagenet-r-evoprompt": "imagenet-r",
    "domainnet-cpg": "domainnet",
    "core50": "core50",
    "cub200-official": "cub200",
    "imagenet-a-drawn": "imagenet-a",
    "stanford-cars-official": "stanford-cars",
}
_READERS = {
    "cifar100": cifar100,
    "imagenet-r": imagenet_r,
    "domainnet": domainnet,
    "core50": core50,
    "cub200": cub200,
    "imagenet-a": imagenet_a,
    "pilot": pilot,
}
_DOWNLOADS_ONLY = {"grocery": grocery, "gtsrb": gtsrb, "omniglot": omniglot}
"""No `data.split` names these, so a path in their recipes is read as any other data."""


def benchmark_of(name: str | None, path: Path | None, split: str) -> str | None:
    """The benchmark that a source is, given as a name or as a path."""
    if split == "pilot":  # all of its data sets have one layout
        return split
    if split != "auto":
        if name not in (None, _BENCHMARK_OF_SPLIT[split]):
            raise InputError(f"data.split is {split}, which is not a split of {name}. Set data.split=auto.")
        return _BENCHMARK_OF_SPLIT[split]
    if path:
        return "cifar100" if cifar100.is_copy(path) else None
    return None if name == "digits" else name


def read_benchmark(benchmark: str, copy: Path | None, split: str, report: Report) -> ImageTable:
    if split == "imagenet-r-evoprompt":
        return imagenet_r.read_with_drawn_split(copy, report)
    if benchmark in _DOWNLOADS_ONLY:
        return _DOWNLOADS_ONLY[benchmark].read(report)
    return _READERS[benchmark].read(copy, report)
