import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from cl_core.data import survey
from cl_core.data.batches import BatchReader, Request
from cl_core.data.findings import warnings_about
from cl_core.data.settings import ImageSettings
from cl_core.data.transforms import Transform
from cl_core.errors import InputError
from tests.image_files import contents, pixels_of, png, scenario_of, write_file, write_images, write_shard


@pytest.fixture(autouse=True)
def _images(_in_a_scratch_folder):
    write_images("data", ["a", "b"])


@pytest.fixture
def decoded(monkeypatch):
    files, decode = [], survey.decode
    monkeypatch.setattr(survey, "decode", lambda file: files.append(getattr(file, "name", None)) or decode(file))
    return files


def test_unreadable_images_are_named_or_skipped_and_counted():
    clean = contents(scenario_of("data"))
    write_file("data/a/cut.png", png("cut")[:100])
    Path("data/b/gone.jpg").symlink_to("nowhere")
    os.mkfifo("data/b/pipe.png")
    with pytest.raises(InputError) as refusal:
        scenario_of("data")
    for part in ("3 images", "unreadable=skip", "cut.png: it is damaged", "gone.jpg: it does not exist", "not a file"):
        assert part in str(refusal.value)
    scenario = scenario_of("data", unreadable="skip")
    assert contents(scenario) == clean
    assert [warning.partition(":")[0] for warning in warnings_about(scenario)] == ["skipped 3 unreadable images"]


def test_workers_that_start_together_read_each_image_once(decoded):
    with ThreadPoolExecutor(4) as pool:
        fingerprints = set(pool.map(lambda _: scenario_of("data").table.fingerprint, range(4)))
    assert len(decoded) == 10 and len(fingerprints) == 1


def test_only_a_changed_image_is_read_again_even_with_its_size_and_date_kept(decoded):
    before, file = scenario_of("data").table.fingerprint, Path("data/a/0.png").absolute()
    status = file.stat()
    write_file("new.png", png("another")).replace(file)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert file.stat().st_size == status.st_size
    assert scenario_of("data").table.fingerprint != before and decoded[10:] == [str(file)]


def test_an_image_that_is_replaced_during_a_run_is_refused_and_one_that_is_touched_is_not():
    images = scenario_of("data").table.images
    write_file("data/a/0.png", png("a/0.png"))
    write_file("data/a/1.png", png("retouched"))
    assert images.open(0).tobytes() == pixels_of("a/0.png").tobytes()
    with pytest.raises(InputError, match=r"a/1.png can no longer be read: it has changed since the run started"):
        images.open(1)


def test_a_home_of_links_shares_the_default_cache_and_its_surveys(decoded, monkeypatch, tmp_path):
    monkeypatch.delenv("PERENNIAL_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    write_shard("c.parquet", [0, 1] * 2)
    (tmp_path / "linked").mkdir()
    for name in (".cache", "data", "c.parquet"):
        (tmp_path / "linked" / name).symlink_to(tmp_path / name)
    entries = []
    for home in (tmp_path, tmp_path / "linked"):
        monkeypatch.setenv("HOME", str(home))
        scenario_of("~/data")
        assert scenario_of("~/c.parquet").table.images.folder.is_relative_to(tmp_path / ".cache")
        entries.append(sorted(Path(".cache").rglob("*")))
    assert len(decoded) == 14 and entries[0] == entries[1]


def test_the_fingerprint_survives_a_move_but_not_a_new_label():
    shutil.copytree("data", "moved")
    assert scenario_of("moved").table.fingerprint == scenario_of("data").table.fingerprint
    Path("moved/b").rename("moved/c")
    assert scenario_of("moved").table.fingerprint != scenario_of("data").table.fingerprint


def test_a_cache_that_cannot_be_written_is_named(monkeypatch):
    monkeypatch.setenv("PERENNIAL_CACHE", str(write_file("a file", "").absolute()))
    with pytest.raises(InputError, match="Set PERENNIAL_CACHE to a writable folder"):
        scenario_of("data")


@pytest.mark.slow
def test_a_loader_process_gives_the_same_batches_and_names_an_image_that_has_gone():
    scenario, requests = scenario_of("data"), [Request((0, 7, 3), (1, 2, 3)), Request((9,))]
    transform = Transform(ImageSettings(augment=["crop", "flip"]), 8)
    here, apart = (
        BatchReader(scenario, transform, ((0, 0, 0), (1, 1, 1)), torch.device("cpu"), torch.float32, processes)
        for processes in (0, 1)
    )
    for ours, theirs in zip(here.read(requests), apart.read(requests), strict=True):
        assert torch.equal(ours.images, theirs.images) and torch.equal(ours.labels, theirs.labels)
    Path("data/b/4.png").unlink()
    with pytest.raises(InputError, match=r"^/\S+b/4.png can no longer be read"):
        list(apart.read(requests))
