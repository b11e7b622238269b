"""`make` and `clusters/install.sh` with another package index. A stand-in for Python notes what pip is asked."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.shared_data import ROOT

PYTHON = """#!/bin/bash
case $2 in
venv) mkdir -p "$3/bin" && touch "$3/bin/pip" && cp "$0" "$3/bin/python" ;;
pip) echo "${@:4}" >> "$HOME/asked" ;;
esac
"""


@pytest.mark.parametrize("command", [["make", "install"], ["bash", str(ROOT / "clusters/install.sh"), "runs"]])
def test_pytorch_comes_from_the_named_index_first_and_again_when_that_changes(command, tmp_path):
    (source := tmp_path / "perennial/source").mkdir(parents=True)
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, source)
    (python := tmp_path / "python").write_text(PYTHON)
    python.chmod(0o755)

    def install(**index):
        (asked := Path("asked")).write_text("")
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PYTHON": str(python)} | index
        subprocess.run(command, cwd=source, env=environment, check=True, capture_output=True)
        return [line.partition("--index-url ")[2] or "perennial" for line in asked.read_text().splitlines()]

    assert install() == ["perennial"]
    for index in ("file:///cpu?a=1&b=2", "file:///cu126", "file:///cpu?a=1&b=2"):
        assert install(TORCH_INDEX=index) == [f"{index} torch torchvision", "perennial"]
        assert install(TORCH_INDEX=index) == []
