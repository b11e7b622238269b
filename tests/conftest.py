import os

import pytest

# Set before PyTorch loads, and inherited by the commands that tests start. Tiny models only lose by more threads.
os.environ["OMP_NUM_THREADS"] = "1"
for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "RAY_ADDRESS", "PERENNIAL_STORAGE"):
    os.environ.pop(name, None)


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
