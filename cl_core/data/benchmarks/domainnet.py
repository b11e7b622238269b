"""The 200 classes of DomainNet (Peng et al., 2019) that CPG's lists name, over all six domains."""

from collections.abc import Container
from pathlib import Path

from cl_core.data.benchmarks.downloading import Published
from cl_core.data.benchmarks.locating import cpg_list, locate, read_list
from cl_core.data.indexing.columns import tabulate
from cl_core.data.progress import Report
from cl_core.data.stores import FileStore
from cl_core.data.table import ImageTable
from cl_core.errors import InputError

_PUBLISHED = (
    ("groundtruth/clipart", 1270909081, "f8f248a3e8bbc9868c523ae24e6601b4c2ad102afc60c0efeb4f3255df22354d"),
    ("infograph", 4338659804, "891e14f476317e97b6f06d6498c11d0a5b8d0c8b57210765ed9beb072da611fa"),
    ("groundtruth/painting", 3679366174, "fa47e6d405503ea0286cabd767f176bd30e988b63ddd7b9db16cf030c9770015"),
    ("quickdraw", 459920701, "9f37df2a8c3733703dbb35ad9964202a65f675ca30137756457537536b485d84"),
    ("real", 6062039589, "d7fe010b430c5b510f85d657d38c4a1924822695fabea4fef57bd00dba251d63"),
    ("sketch", 2633992926, "23a7dbae7016b343e934399beaa8a68728fb5e570ebe2c71df9b75cf91c499fc"),
)
ARCHIVES = {
    name.rpartition("/")[2]: Published(
        f"http://csr.bu.edu/ftp/visda/2019/multi-source/{name}.zip", f"sha256:{sha256}", size
    )
    for name, size, sha256 in _PUBLISHED
}
LISTS = {
    "train": cpg_list("sdomain_train.txt", "87671cd9a6309dc5e9ebfa8eab8c14abbc270d605c9430c7525ff8e9d7e7e74e"),
    "test": cpg_list("sdomain_val.txt", "112d39337e19ea1b5b81f1a423145be007c5a42e16aeea84473a98c28462a8d2"),
}


def read(copy: Path | None, report: Report) -> ImageTable:
    if copy and not copy.is_dir():
        raise InputError(f"data.source is {copy}, but DomainNet has six archives. Name the folder that holds them.")
    splits, numbers = {}, {}
    for split, listed in LISTS.items():
        for path, number in (line.rsplit(maxsplit=1) for line in read_list(listed, copy, report)):
            splits[path], numbers[path.split("/")[1]] = split, int(number)
    paths = sorted(splits)
    domains, labels, names = zip(*(path.split("/") for path in paths), strict=True)
    roots = {domain: _root(domain, copy, report, splits) for domain in sorted(set(domains))}
    files = [f"{roots[domain]}/{label}/{name}" for domain, label, name in zip(domains, labels, names, strict=True)]
    return tabulate(
        copy or "domainnet",
        FileStore(roots[domains[0]], files),
        paths,
        labels,
        [splits[path] for path in paths],
        domains,
        layout="DomainNet with CPG's classes and split",
        classes=sorted(numbers, key=numbers.__getitem__),
    )


def _root(domain: str, copy: Path | None, report: Report, listed: Container[str]) -> Path:
    """The folder that holds a domain's class folders."""
    # Archive managers unpack clipart.zip to clipart/clipart.
    for folder in (copy / domain / domain, copy / domain) if copy else ():
        if any(folder.glob("*/*")):
            return folder
    sign = "*/[0-9]*.png" if domain == "quickdraw" else f"*/{domain}_*"
    return locate(ARCHIVES[domain], domain, sign, copy, report, only=listed)
