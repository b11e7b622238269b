"""Damage to the cache is noticed and mended."""

import os
import shutil
from pathlib import Path

import pytest

from cl_core.data import survey
from cl_core.errors import InputError
from tests.image_files import contents, scenario_of, write_shard


@pytest.fixture(autouse=True)
def _two_sets(_in_a_scratch_folder, monkeypatch):
    monkeypatch.setenv("PERENNIAL_CACHE", "cache")
    for name in "ab":
        write_shard(f"{name}.parquet", [0, 1] * 5)


def read_both():
    scenarios = [scenario_of(f"{name}.parquet") for name in "ab"]
    return [(scenario.table.fingerprint, scenario.table.twins.tolist(), contents(scenario)) for scenario in scenarios]


def zero_the_end(file):
    file.write_bytes(file.read_bytes()[:-24] + bytes(24))


def swap(first, second):
    content = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(content)


DAMAGE = {
    "truncated": lambda files: [os.truncate(file, file.stat().st_size // 2) for file in files],
    "emptied": lambda files: [os.truncate(file, 0) for file in files],
    "partly zeroed": lambda files: list(map(zero_the_end, files)),
    "deleted": lambda files: list(map(Path.unlink, files)),
    "swapped": lambda files: swap(*files[:2]),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "entries", ["packed/*/offsets.npy", "packed/*/images.bin", "packed/*/.seal", "digests/[!.]*", "surveys/[!.]*"]
)
def test_damaged_entries_are_made_again(entries, damage):
    before = read_both()
    files = sorted(Path("cache").glob(entries))
    assert len(files) > 1
    DAMAGE[damage](files)
    assert read_both() == before and before[0] != before[1]


def test_one_sets_folder_does_not_pass_for_anothers():
    before = read_both()
    first, second = Path("cache/packed").glob("[!.]*")
    shutil.copytree(first, second, dirs_exist_ok=True)
    assert read_both() == before


def test_an_intact_cache_is_neither_written_nor_decoded_again(monkeypatch):
    def written():
        return {file: file.stat().st_ctime_ns for file in Path("cache").rglob("[!.]*")}

    before, entries = read_both(), written()
    monkeypatch.setattr(survey, "decode", None)
    assert read_both() == before and written() == entries


def test_damage_during_a_run_is_blamed_on_the_cache():
    images = scenario_of("a.parquet").table.images
    os.truncate(images.folder / "images.bin", 10)
    with pytest.raises(InputError, match=r"The cache's copy of row 2 of .*a.parquet is damaged or gone. Delete /"):
        images.open(1)
