"""ImageNet-R (Hendrycks et al., 2021). It has no official split, and each paper made its own."""

from dataclasses import replace
from pathlib import Path

from cl_core.data.benchmarks.class_texts import with_class_texts
from cl_core.data.benchmarks.downloading import Published
from cl_core.data.benchmarks.locating import cpg_list, locate, read_list
from cl_core.data.indexing.columns import tabulate
from cl_core.data.indexing.walking import walk
from cl_core.data.progress import Report
from cl_core.data.stores import FileStore
from cl_core.data.table import ImageTable

ARCHIVE = Published(
    "https://people.eecs.berkeley.edu/~hendrycks/imagenet-r.tar",
    "sha256:18c6bf493b39a0d975d48e587437f562caab9c52ae6327dcfa9dd8eb54aa1b52",
    2_191_079_936,
    mirrors=("https://huggingface.co/flashingtt/imagenet-r/resolve/main/imagenet-r.tar",),
)
LISTS = {
    "train": cpg_list("imagenet_r_train.txt", "bd1536ce73d52328d697d983652ce02eb10c5c9fc085d4b2434c67c32b81ee2c"),
    "test": cpg_list("imagenet_r_val.txt", "c6719b71b1181cba536a16d77a3815295eaf3b9c844f5db4452b9bb6dac85d2f"),
}
NAMES = cpg_list("imagenet_r_classnames.txt", "1ba7a57a67681bc6b099dc4acce3af260426d5e73ed399bec08dc02c4b635d59")
_DRAW_SEED, _DRAWN_TRAIN_SHARE = 42, 0.8


def read(copy: Path | None, report: Report) -> ImageTable:
    """Read it with the split of CPG's lists."""
    root = _root(copy, report)
    splits = {path.strip(): split for split, listed in LISTS.items() for path in read_list(listed, copy, report)}
    texts = {line.split()[0]: line.split(maxsplit=1)[1].strip() for line in read_list(NAMES, copy, report)}
    return replace(_table(root, splits, "CPG's"), class_texts=texts)


def read_with_drawn_split(copy: Path | None, report: Report) -> ImageTable:
    """Read it with EvoPrompt's split: a seeded permutation of the sorted files, not stratified."""
    import torch

    root = _root(copy, report)
    paths = [path for path in walk(root).images if "/" in path]
    order = torch.randperm(len(paths), generator=torch.Generator().manual_seed(_DRAW_SEED)).tolist()
    train = int(_DRAWN_TRAIN_SHARE * len(paths))
    splits = {paths[row]: "train" if position < train else "test" for position, row in enumerate(order)}
    return with_class_texts(_table(root, splits, "EvoPrompt's"))


def _root(copy: Path | None, report: Report) -> Path:
    return locate(ARCHIVE, "imagenet-r", "n0*/*.jpg", copy, report)


def _table(root: Path, splits: dict[str, str], whose: str) -> ImageTable:
    paths = sorted(splits)
    labels = [path.partition("/")[0] for path in paths]
    layout = f"ImageNet-R with {whose} split"
    return tabulate(root, FileStore(root, paths), paths, labels, [splits[path] for path in paths], layout=layout)
