"""An output is written whole or not at all."""

import os
import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

import orchestration
from orchestration import InputError
from orchestration.storage.outputs import new_folder
from tests.digit_folders import NAMES, write_digits

MODEL_FILES = [
    "MLmodel",
    "README.md",
    "learning.safetensors",
    "model.json",
    "python_env.yaml",
    "requirements.txt",
    "state.safetensors",
]


@contextmanager
def no_file_beyond(size):
    """The kernel cuts a write short and then refuses it, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_a_full_disk_leaves_every_output_as_it_was(monkeypatch, capsys):
    monkeypatch.setattr("orchestration.reporting.page.draw_close_up", lambda *_: None)
    data = write_digits("new", NAMES[6:])
    orchestration.learn("model", data, out="cached")
    orchestration.predict("model", data, csv="labels.csv")
    orchestration.report("a", out="report")
    Path("empty").mkdir()
    before = everything()
    for command in [
        lambda: orchestration.export("a", "out"),
        lambda: orchestration.export("a", "empty"),
        lambda: orchestration.learn("model", data, out="out"),
        lambda: orchestration.predict("model", data, top_k=4, csv="labels.csv", overwrite=True),
        lambda: orchestration.report("s", out="report"),
    ]:
        with pytest.raises(InputError, match="cannot be written, and is as it was"), no_file_beyond(1000):
            command()
        assert everything() == before


@pytest.mark.parametrize("exists", [False, True])
def test_a_second_command_with_the_same_output_is_refused(exists):
    if exists:
        Path("out").mkdir()
    with new_folder("out") as draft:
        draft.write("model.json", b"first")
        with pytest.raises(InputError, match="Another command is writing out"):
            orchestration.export("a", "out")
    assert names_in("out") == ["model.json"] and Path("out/model.json").read_bytes() == b"first"


def test_files_that_appear_in_the_output_meanwhile_are_not_replaced():
    with pytest.raises(InputError, match="exists already"), new_folder("out") as draft:
        draft.write("model.json", b"late")
        Path("out").mkdir()
        Path("out/model.json").write_text("mine")
    assert Path("out/model.json").read_text() == "mine"


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("exists", "renames"), [(False, 0), (True, 0), (True, 2)])
def test_what_a_killed_command_left_does_not_stop_the_next(exists, renames):
    if exists:
        Path("out").mkdir()
    if (child := os.fork()) == 0:
        rename, allowed = Path.rename, iter(range(renames))
        Path.rename = lambda *paths: os.kill(os.getpid(), 9) if next(allowed, None) is None else rename(*paths)
        try:
            with new_folder("out") as draft:
                for name in MODEL_FILES:
                    draft.write(name, b"killed")
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert list(Path().rglob(".perennial-*")) and not Path("out/model.json").exists()
    orchestration.export("a", "out")
    assert names_in("out") == MODEL_FILES and not list(Path().rglob(".perennial-*"))
