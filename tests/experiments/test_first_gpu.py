import json
import os
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest

import perennial
from tests.shared_data import ROOT


@pytest.fixture
def first_gpu(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    for absent in ("ray", "mlflow"):
        monkeypatch.setitem(sys.modules, absent, None)
    with patch.dict(os.environ):
        yield import_module("first_gpu")


def test_the_small_form_compares_measures_and_trains_on_a_cpu(first_gpu, monkeypatch):
    monkeypatch.setattr(first_gpu, "PARTS", [part for part in first_gpu.PARTS if part is not first_gpu.gpu_tests])
    status = first_gpu.main(["--small", "--device", "cpu"])
    results = json.loads(Path("first-gpu.json").read_text())
    assert status == 0, results
    differences = results["step_against_the_cpu"]["gradient_difference"]
    assert differences["float32"] == 0 < differences["bf16"]
    assert 0 < results["speed"]["cpg in bf16"]["share_waiting_for_data"] < 1
    figures = ("final_accuracy", "average_incremental_accuracy", "forgetting")
    for recipe in first_gpu.LAPTOP_RECIPES:
        run = perennial.run(recipe, [*first_gpu._TINY, *first_gpu._FEW_DIGITS], no_ray=True)
        assert [results["laptop_benchmark"][recipe][key] for key in figures] == [getattr(run, key) for key in figures]


@pytest.mark.soak
def test_the_small_form_runs_one_of_the_gpu_tests(first_gpu):
    assert first_gpu.main(["--small", "--device", "cpu"]) == 0
    assert json.loads(Path("first-gpu.json").read_text())["gpu_tests"]["ran"] == 1


def test_a_part_that_fails_is_recorded_and_the_next_still_runs(first_gpu, monkeypatch):
    monkeypatch.setattr(first_gpu, "PARTS", [first_gpu.laptop_benchmark, first_gpu.machine])
    assert first_gpu.main(["--small", "--device", "cpu", "data.tasks=4"]) == 1
    results = json.loads(Path("first-gpu.json").read_text())
    assert "single class" in results["laptop_benchmark"]["error"] and results["machine"]["passed"]
