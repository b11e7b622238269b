"""No command deletes or replaces a file that Perennial did not write, or that the user has edited."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import orchestration
from orchestration import InputError
from orchestration.cluster.file import ClusterFile
from orchestration.cluster.job import _with_paths_here
from orchestration.cluster.messages import Request
from orchestration.cluster.remote import store_results
from orchestration.reporting.files import replace_report
from orchestration.storage.folder import Folder
from tests.released.make_fixtures import HERE, sweep
from tests.tiny import TINY

RELEASED = sorted(path.relative_to(HERE).as_posix() for path in HERE.glob("stored*/runs/*/"))


@pytest.fixture(autouse=True)
def _without_mlflow(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def write(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"mine: {path.name}")
    return {Path(path): Path(path).read_bytes() for path in paths}


@pytest.mark.parametrize("stored", RELEASED)
def test_an_earlier_releases_folder_is_deleted_whole(stored):
    shutil.copytree(HERE / stored, "runs/a")
    orchestration.delete("a")
    assert list(Path("runs").iterdir()) == []


@pytest.mark.parametrize("record", ["intact", "damaged"])
@pytest.mark.parametrize("stored", RELEASED)
def test_the_users_files_in_any_of_its_folders_stay(stored, record, capsys):
    root = Path(shutil.copytree(HERE / stored, "runs/a"))
    names = ("my.json", "my.png", "my.safetensors", "my/model.json")
    mine = write(*[folder / name for folder in (root, *root.rglob("*/")) if folder.is_dir() for name in names])
    if record == "damaged":
        (root / "record.json").write_text("")
    orchestration.delete("a")
    left = files(root)
    assert mine.items() <= left.items() and "runs/a keeps what Perennial did not write" in capsys.readouterr().out
    # Without its record, nothing says which plots an earlier release drew for a sweep.
    assert all(record == "damaged" and path.suffix == ".png" for path in left.keys() - mine.keys())


def test_an_export_and_a_copied_trial_within_a_sweep_stay():
    shutil.copytree(HERE / "stored/runs", "runs")
    orchestration.export("finished", "runs/sweep/model")
    shutil.copytree("runs/finished", "runs/sweep/trials/backup")
    mine = files("runs/sweep/model") | files("runs/sweep/trials/backup")
    orchestration.delete("sweep")
    assert files("runs/sweep") == mine


def test_nothing_is_exported_to_where_a_run_will_write():
    shutil.copytree(HERE / "stored/runs", "runs")
    with pytest.raises(InputError, match="where that run writes its own model"):
        orchestration.export("finished", "runs/interrupted/model")


def test_overwriting_keeps_the_users_files_and_follows_no_link():
    shutil.copytree(HERE / "stored/runs/finished", "runs/a")
    Path("runs/a/checkpoints").symlink_to(Path(shutil.move("runs/a/checkpoints", "big-disk")).resolve())
    mine = write("runs/a/notes.txt", "runs/a/model/LICENSE") | files("big-disk")
    results = orchestration.run("nearest-mean/digits", TINY, name="a", overwrite=True, no_ray=True)
    assert len(results["tasks"]) == 3 and mine.items() <= files(".").items()


@pytest.mark.parametrize("others", [["trials/1/log.txt"], ["progress.json"], ["record.json", "results.json"]])
def test_another_tools_folder_is_refused(others):
    theirs = write(*(f"runs/foreign/{name}" for name in ("config.yaml", *others)))
    for command in (
        lambda: orchestration.delete("foreign"),
        lambda: orchestration.run("nearest-mean/digits", TINY, name="foreign", overwrite=True, no_ray=True),
    ):
        with pytest.raises(InputError, match="may not be a run"):
            command()
    assert files("runs") == theirs


def test_edited_recipes_in_a_runs_folder_are_kept(monkeypatch):
    monkeypatch.setattr("orchestration.studies.sweep.study.plot_grid", lambda *_: b"a plot")
    shutil.copytree(HERE / "stored/runs", "runs")
    write("runs/sweep/best.yaml", "runs/finished/config.yaml")
    orchestration.resume("finished")
    assert Path("runs/finished/config.kept-1.yaml").read_text() == "mine: config.yaml"
    orchestration.resume("sweep")
    sweep([0.5])
    assert [path.read_text() for path in Path("runs/sweep").glob("*kept*")] == ["mine: best.yaml"]
    write("runs/sweep/best.yaml")
    orchestration.delete("sweep")
    assert sorted(path.name for path in Path("runs/sweep").iterdir()) == ["best.kept-1.yaml", "best.yaml"]


@pytest.mark.parametrize("release", ["this", "earlier"])
def test_an_edited_report_is_not_replaced(release):
    out = Folder(str(Path("out").resolve()))
    replace_report(out, {"a.tex": b"1", "b.tex": b"1", "c.tex": b"1"})
    if release == "earlier":
        out.delete(".checksums.json")
        for file in Path("out").iterdir():
            os.utime(file, (1e9, 1e9))
    mine = write("out/a.tex")
    with pytest.raises(InputError, match=r"a\.tex was edited since the last report"):
        replace_report(out, {"a.tex": b"2", "b.tex": b"2"})
    replace_report(out, {"b.tex": b"2"})
    assert {path: content for path, content in files("out").items() if path.suffix == ".tex"} == mine | {
        Path("out/b.tex"): b"2"
    }


@pytest.mark.parametrize("out", ["x" * 300, "loop"])
def test_an_impossible_report_folder_or_storage_is_refused(out):
    Path("loop").symlink_to("loop")
    with pytest.raises(InputError, match="cannot be written"):
        orchestration.report("a", out=out)
    with pytest.raises(InputError, match="cannot be opened"):
        orchestration.status(storage=out)


def test_an_edited_copy_of_a_clusters_results_is_kept():
    store_results("s", {"best.yaml": b"1", "report/table.csv": b"1"})
    write("cluster-results/s/best.yaml")
    store_results("s", {"best.yaml": b"2", "report/table.csv": b"2"})
    found = {path.name: content for path, content in files("cluster-results").items() if path.suffix != ".json"}
    assert found == {"best.yaml": b"2", "table.csv": b"2", "best.kept-1.yaml": b"mine: best.yaml"}


@pytest.mark.skipif(not shutil.which("rsync"), reason="needs rsync")
def test_uploads_of_one_name_stay_apart(tmp_path, monkeypatch):
    (home := tmp_path / "host").mkdir()
    Path("ssh").write_text(f'#!/bin/sh\nshift; cd "{home}" && exec sh -c "$*"\n')  # the host is a folder here
    Path("ssh").chmod(0o700)
    monkeypatch.setattr(ClusterFile, "ssh", lambda _: [str(tmp_path / "ssh")])
    monkeypatch.setattr("orchestration.commands.upload.find_cluster", lambda _: ClusterFile(Path(), "c", "h", [], {}))
    monkeypatch.setenv("HOME", str(home))
    earlier = write(home / "perennial/data/tmp/old.png")
    write("a/my train/a.png", "a/my train/gone.png", "b/my train/b.png")
    orchestration.upload("a/my train")
    Path("a/my train/gone.png").unlink()
    for folder in ("a/my train", "b/my train"):
        orchestration.upload(folder)
    request = Request(name="a", storage=None, flags=[], home="/nowhere")
    for folder in "ab":
        shutil.rmtree(folder)
        there = _with_paths_here({"data.source": str(tmp_path / folder / "my train")}, request)["data.source"]
        assert [path.name for path in Path(there).iterdir()] == [f"{folder}.png"]
    assert (home / "perennial/data/my train/a.png").exists() and earlier.items() <= files(home).items()
