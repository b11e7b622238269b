import shutil
import sys
from contextlib import chdir

import pytest

import orchestration
from tests.released.make_fixtures import SETTINGS

SMALL = SETTINGS | {"data.classes": 4, "data.tasks": 2, "train.epochs": 1, "train.precision": "auto"}


def _without_mlflow_or_plots(patch):
    patch.setitem(sys.modules, "mlflow", None)
    patch.setattr("orchestration.studies.sweep.study.plot_grid", lambda *_: b"a plot")
    patch.setattr("orchestration.reporting.page.draw_comparisons", lambda *_: None)


@pytest.fixture(scope="session")
def intact(tmp_path_factory, _with_a_scratch_cache):
    """A folder with the run `a`, its exported `model`, and the sweep `s` with its two trials."""
    with chdir(folder := tmp_path_factory.mktemp("intact")), pytest.MonkeyPatch.context() as patch:
        _without_mlflow_or_plots(patch)
        orchestration.run("cpg/digits", SMALL, name="a", no_ray=True)
        orchestration.export("a", "model")
        changes, grid = SMALL | {"data.validation": 0.3}, {"method.eta": [1, 0.5]}
        orchestration.sweep("cpg/digits", changes, grid=grid, stop_after=[1], name="s", no_ray=True)
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(intact, tmp_path, monkeypatch):
    shutil.copytree(intact, tmp_path, dirs_exist_ok=True)
    _without_mlflow_or_plots(monkeypatch)
