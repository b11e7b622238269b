"""Stored runs resume only while their data has the fingerprint that the first release gave it. Never change these."""

import hashlib
from pathlib import Path

import pytest

from tests.image_files import scenario_of, write_file, write_shard

PATHS = [
    f"{split}/{domain}/{name}/{number}.ppm"
    for split in ("train", "test")
    for domain in ("art", "photo")
    for name in ("cat", "dog")
    for number in range(4)
]


@pytest.fixture(autouse=True)
def _images(_in_a_scratch_folder):
    for path in PATHS:  # no encoder's version can change these bytes
        write_file(f"data/{path}", b"P6 4 4 255\n" + (path.encode() * 48)[:48])


@pytest.mark.parametrize(
    ("folders", "fingerprint"),
    [
        ("auto", "54fedf4f3c44c91bfe9220315c121cf6bdb1aaafafea89dfbf6c63c19bb8895b"),
        ("split/*/class", "033660d50212ab929ba6da5b50ad3658d983868f2cfe47e79ffa39ae6f8a8ead"),
    ],
)
def test_folders_have_their_released_fingerprint(folders, fingerprint):
    assert scenario_of("data", folders=folders).table.fingerprint == fingerprint


@pytest.mark.parametrize(
    ("header", "row", "fingerprint"),
    [
        ("path,label", "{path},{2}", "ffb39fd3dd6a89dabe9057348a81b0d54a6377fe09f452bf98e6c1f5fcabdb91"),
        (
            "class;File Name;split;domain;task",
            "{2};{path};{0};{1};{task}",
            "a3221b9d33ff27355b63a0914a68b99bb6ceb3e1ac9ff65c8084beb6c5a85381",
        ),
    ],
)
def test_manifests_have_their_released_fingerprint(header, row, fingerprint):
    rows = [row.format(*path.split("/"), path=path, task=1 + ("dog" in path)) for path in PATHS]
    assert scenario_of(write_file("data/list.csv", "\n".join([header, *rows]))).table.fingerprint == fingerprint


@pytest.mark.parametrize(("labels", "names"), [([0, 1, -1], ["b", "a", "b"]), ([0.0, 1.0], None), ([-1, 1], None)])
def test_parquet_has_the_checksum_of_its_files_as_its_fingerprint(labels, names):
    files = [Path(f"hub/{split}-00000-of-00001.parquet") for split in ("train", "test")]
    for file in files:
        write_shard(file, labels, names)
    assert scenario_of("hub").table.fingerprint == hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
