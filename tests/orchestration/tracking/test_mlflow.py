import json
import re
import shutil
import signal
import socket
import sys
from pathlib import Path
from urllib.request import urlopen

import psutil
import pytest
import torch
from safetensors.torch import load_file

import orchestration
from orchestration.config.layers import flatten
from orchestration.storage.provenance import git_commit
from tests.browser import browser_page
from tests.commands import Tracked, finish, last_checkpoint, start
from tests.tiny import TINY, learned, tiny_config


def run(changes=None, **arguments):
    return orchestration.run("cpg/digits", TINY | (changes or {}), **{"name": "a", "no_ray": True} | arguments)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def answers(port):
    try:
        return urlopen(f"http://127.0.0.1:{port}/health", timeout=5).status == 200
    except OSError:
        return False


def test_a_run_has_its_config_provenance_curves_and_every_tasks_artifacts(runs, tmp_path):
    results, tracked, learner = run(), Tracked(), learned(tiny_config())
    data = tracked.runs["a"].data
    assert data.params == {key: str(value) for key, value in flatten(tiny_config().nested()).items()}
    assert (data.tags.get("mlflow.source.git.commit"), data.tags["version.torch"]) == (
        git_commit(),
        torch.__version__.split("+")[0],
    )
    assert tracked.history("a", "loss/balance") == list(enumerate(learner.progress.losses["balance"], start=1))
    assert tracked.history("a", "test/final_accuracy") == list(enumerate(results["accuracy_by_stage"], start=1))
    assert tracked.history("a", "test_by_task/002") == [(row, results["accuracy_matrix"][row - 1][1]) for row in (2, 3)]

    files = Path(tracked.client.download_artifacts(tracked.runs["a"].info.run_id, "", str(tmp_path / "faults")))
    assert json.loads((files / "tasks/002/accuracy_matrix.json").read_text())["test"] == results["accuracy_matrix"][:2]
    assert "method.heads.layers.1.weight" in load_file(files / "tasks/002/weights.safetensors")
    covariances = load_file(runs / "a/tasks/003/covariances.safetensors")["routers"]
    assert torch.equal(covariances, last_checkpoint(runs / "a")["method.kept.covariance.routers"])
    spectra = json.loads((files / "tasks/003/spectra.json").read_text())["routers"]
    torch.testing.assert_close(torch.tensor(spectra["singular_values"]), torch.linalg.svdvals(covariances).float())
    assert spectra["protected_ranks"][0] == 1  # every image enters the first block with the same class token
    assert tracked.artifacts("a") == {"config.yaml", "model", "model.safetensors", "results.json", "tasks"}


@pytest.mark.parametrize(("keep", "tasks"), [("all", ["001", "002", "003"]), (1, ["003"]), (0, [])])
def test_how_many_covariances_are_kept_is_a_setting(keep, tasks, runs):
    run({"keep_covariances": keep, "track_statistics": True})
    for folder in ("a", "mlartifacts"):
        assert sorted(file.parent.name for file in (runs / folder).rglob("covariances.safetensors")) == tasks


def test_a_lost_store_is_rebuilt_from_the_run_folder_wherever_that_is(tmp_path, monkeypatch):
    storage = tmp_path / "my runs 100% é?#'"
    run(storage=storage, name="η 'x' [b]")
    before = Tracked(storage).histories("η 'x' [b]")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["faults", storage.name]
    assert len(list(storage.glob("mlartifacts/**/weights.safetensors"))) == 3

    shutil.copytree(storage / "η 'x' [b]", tmp_path / "elsewhere/η 'x' [b]")
    orchestration.resume("η 'x' [b]", storage="elsewhere")
    assert Tracked("elsewhere").histories("η 'x' [b]") == before


def figures_at_the_link_of_ui(tracked, capsys):
    """The accuracy and forgetting that a browser shows for the run `a`, even as a sweep's trial."""
    run = tracked.runs["a"].info
    tracked.client.set_tag(run.run_id, "mlflow.parentRunId", tracked.client.create_run(run.experiment_id).info.run_id)
    capsys.readouterr()
    orchestration.ui(browser=False)
    with browser_page() as page:
        page.goto(capsys.readouterr().out.split()[-1], timeout=300_000)
        cells = (f'.ag-cell[col-id="metrics.`test/{key}`"]' for key in ("final_accuracy", "forgetting"))
        return [float(page.locator(cell, has_text=re.compile("[0-9]")).inner_text(timeout=300_000)) for cell in cells]


@pytest.mark.slow
def test_a_server_that_is_down_costs_no_training_catches_up_and_lists_the_results(runs, tmp_path, monkeypatch, capsys):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    results = run()
    assert "MLflow is incomplete" in capsys.readouterr().out

    server = start("ui", "--port", str(port), "--no-browser", env={"MLFLOW_TRACKING_URI": ""})
    try:
        assert any(f"MLflow is at http://127.0.0.1:{port}/" in line for line in server.stdout)
        family = psutil.Process(server.pid).children(recursive=True)
        listening = {c.laddr.ip for child in family for c in child.net_connections() if c.status == "LISTEN"}
        assert listening == {"127.0.0.1"}
        orchestration.resume("a")
        tracked = Tracked()
        assert tracked.history("a", "test/final_accuracy") == list(enumerate(results["accuracy_by_stage"], start=1))
        assert "spectra.json" in tracked.artifacts("a", "tasks/003")
        shown = figures_at_the_link_of_ui(tracked, capsys)
        assert shown == pytest.approx([results["final_accuracy"], results["forgetting"]], abs=0.01)
    finally:
        server.send_signal(signal.SIGTERM)
        finish(server, 130)
    assert not answers(port)


@pytest.mark.slow
def test_two_commands_that_start_together_share_one_new_store():
    connect = (
        "from orchestration.storage.store import Store; from orchestration.tracking.backend import connect; import sys;"
        "client, experiment = connect(Store('relative')); client.create_run(experiment, run_name=sys.argv[1])"
    )
    for process in [start(name, program=[sys.executable, "-c", connect]) for name in "ab"]:
        finish(process)
    assert set(Tracked("relative").runs) == {"a", "b"}
