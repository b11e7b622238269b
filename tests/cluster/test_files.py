"""The cluster files, and how a command decides to use one. Nothing here starts Ray."""

import json
import shutil
from pathlib import Path

import jsonschema
import pytest
import ray.autoscaler
import yaml

from cl_core.errors import InputError
from orchestration.cluster.file import find_cluster
from orchestration.devices import Layout, plan_layout
from orchestration.launch.ray_runtime import promised_nodes
from tests.shared_data import ROOT


@pytest.mark.parametrize("file", ["cluster.yaml", "clusters/aws.yaml"])
def test_a_cluster_file_matches_rays_schema_and_is_closed(file):
    config = yaml.safe_load((ROOT / file).read_text())
    jsonschema.validate(config, json.loads((Path(ray.autoscaler.__file__).parent / "ray-schema.json").read_text()))
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in " ".join(config["head_start_ray_commands"])
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())


def test_an_autoscaling_cluster_is_laid_out_for_the_nodes_that_it_can_get(tmp_path, monkeypatch):
    config = yaml.safe_load((ROOT / "clusters/aws.yaml").read_text())
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert promised_nodes() == []
    monkeypatch.setenv("PERENNIAL_NODE", "1")
    assert plan_layout(promised_nodes(), "auto", "auto", trials=4, batch_size=360) == Layout("cuda", 4, 4, 12)


@pytest.mark.parametrize(
    ("head", "state", "arguments", "used"),
    [
        ("127.0.0.1", None, {}, False),
        ("127.0.0.1", "running", {}, True),
        ("127.0.0.1", None, {"choice": "cluster.yaml"}, True),
        ("head.example", None, {}, True),
        ("head.example", "terminated", {}, False),
        ("head.example", "running", {"choice": "none"}, False),
        ("head.example", "running", {"no_ray": True}, False),
    ],
)
def test_the_cluster_file_is_used_when_it_is_up_or_asked_for(head, state, arguments, used, tmp_path, monkeypatch):
    file = Path(shutil.copy(ROOT / "cluster.yaml", tmp_path))
    file.write_text(file.read_text().replace("head_ip: 127.0.0.1", f"head_ip: {head}"))
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    if state:
        (tmp_path / "ray").mkdir()
        (tmp_path / "ray/cluster-perennial.state").write_text(json.dumps({head: {"state": state}}))
    assert (find_cluster(**arguments) is not None) == used


def test_a_run_that_was_sent_to_a_cluster_does_not_start_again_here_by_surprise(tmp_path):
    (tmp_path / "cluster-results/s").mkdir(parents=True)
    (tmp_path / "cluster-results/s/.cluster").write_text("cluster.yaml")
    with pytest.raises(InputError, match="was last sent to the cluster"):
        find_cluster(name="s")
    assert find_cluster("none", name="s") is find_cluster(name="other") is None


def test_another_projects_cluster_file_is_left_alone(tmp_path):
    (tmp_path / "cluster.yaml").write_text("cluster_name: theirs\nprovider: {head_ip: head.example}\n")
    assert find_cluster() is None
