"""Stanford Cars (Krause et al., 2013), as Parquet files on Hugging Face, since its own archives are gone."""

from pathlib import Path

from cl_core.data.benchmarks.downloading import Published, cached_download, obtain
from cl_core.data.benchmarks.locating import not_a_copy
from cl_core.data.cache import digest_of
from cl_core.data.progress import Report

LAYOUT = "Stanford Cars with its official split"
_FOLDER = "https://huggingface.co/datasets/tanganke/stanford_cars/resolve/9abf6cf7d6dfa7b95152a0d6e791ea9435b47a40/data"
SHARDS = [
    Published(f"{_FOLDER}/{name}-of-00002.parquet", f"sha256:{sha256}", size)
    for name, sha256, size in [
        ("train-00000", "b35f21fdeda40973f3b3e1d17bd7a0d2baf8ef249777fc0a0ea7c33c63fa718e", 503_707_028),
        ("train-00001", "b8fc512aac709672c09f17a1b5ee7ae47585894ca52be753cd4e3af726fdef77", 484_975_142),
        ("test-00000", "ddb15e6a44573203cc1be170be2f05d1e34b22532d37579a6d53cfd05c21485a", 513_268_211),
        ("test-00001", "22c54046e4beaeb01d4a6daa72a39c5af50feda6850dbf2b0f784cabf865ccaa", 473_601_440),
    ]
]


def locate_shards(copy: Path | None, report: Report) -> tuple[Path, list[str]]:
    """Their folder and their names. The repository's other shards hold corrupted test images, and are left out."""
    names = [shard.name for shard in SHARDS]
    if copy:
        for folder in (copy / "data", copy):
            if all((folder / name).is_file() for name in names):
                return folder, names
        raise not_a_copy(copy, f"lacks some of {', '.join(names)}")
    for shard in SHARDS:
        file = cached_download(shard)
        if not (file.is_file() and f"sha256:{digest_of([file])}" == shard.checksum):  # `obtain` hashes at each call
            obtain(shard, None, report)
    return file.parent, names
