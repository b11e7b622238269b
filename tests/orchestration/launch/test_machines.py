"""Machines and clusters unlike the usual one: long temporary paths, autoscalers, Macs, Windows and object stores."""

import json
import os
import signal
import tomllib
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import ray
import yaml
from pyarrow import fs
from ray._private.accelerators.apple_gpu import AppleGPUAcceleratorManager
from ray._private.utils import validate_socket_filepath
from ray.autoscaler._private.kuberay.node_provider import KubernetesHttpApiClient
from ray.autoscaler._private.local.config import get_state_path
from ray.core.generated.common_pb2 import NodeDeathInfo

from orchestration.config.schema import Config
from orchestration.devices import Layout
from orchestration.launch import on_ray
from orchestration.launch.ray_runtime import lost_node_count
from orchestration.launch.ray_workarounds import noted_head_state, short_temp_folder
from orchestration.launch.training_job import TrainingJob
from orchestration.storage import folder
from orchestration.storage.folder import Folder
from tests.commands import finish, start, tiny_words, wait_until
from tests.shared_data import ROOT

HEAD = {"CPU": 4, "memory": 2**34}
LARGE_BATCH = Config(train={"batch_size": 360})


@pytest.fixture
def long_tmpdir(tmp_path):
    (path := tmp_path / "scratch/slurm" / ("job-8841207-" * 6)).mkdir(parents=True)
    return str(path)


@pytest.fixture
def join(tmp_path, monkeypatch):
    """Joins a cluster whose live nodes have the given resources. Returns the launcher and what it has said."""

    def join(*resources):
        monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": node} for node in resources])
        said = []
        launcher = on_ray.OnRay(Folder(str(tmp_path)), tmp_path / "log", ExitStack(), said.append)
        launcher._joined = True
        return launcher, said

    return join


def test_ray_is_pinned_to_the_tested_version():
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert [line.partition("]")[2] for line in dependencies if line.startswith("ray[")] == [f"=={ray.__version__}"]


def test_a_long_tmpdir_moves_rays_sockets_but_not_the_state_of_ray_up(long_tmpdir, monkeypatch):
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    monkeypatch.setenv("TMPDIR", "/tmp")
    assert short_temp_folder() is None
    monkeypatch.setenv("RAY_TMPDIR", long_tmpdir)
    validate_socket_filepath(f"{short_temp_folder()}/session_2026-03-14_09-26-53_589793_4194303/sockets/plasma_store")
    (state := Path(get_state_path("lab"))).parent.mkdir()
    state.write_text(json.dumps({"10.0.0.2": {"state": "running"}}))
    assert noted_head_state("lab", "10.0.0.2") == "running"


@pytest.mark.soak
def test_a_sweep_trains_under_a_long_tmpdir_and_kill_9_leaves_no_process(runs, long_tmpdir):
    words = [*tiny_words({"train.epochs": 5000}), "workers=1", "train.loader_processes=1", "--name", "a"]
    sweep = start("sweep", "cpg/digits", *words, "--grid", "train.lr=0.01,0.02", env={"TMPDIR": long_tmpdir})
    wait_until(lambda: any(json.loads(f.read_text()).get("tasks_done") for f in runs.rglob("live.json")), sweep)
    started = psutil.Process(sweep.pid).children(recursive=True)
    assert any("agent" in " ".join(process.cmdline()).lower() for process in started)
    sweep.kill()
    _, alive = psutil.wait_procs(started, timeout=20)
    assert [process.cmdline() for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    finish(sweep, -signal.SIGKILL)


def test_auto_asks_a_cloud_for_one_node_a_run_unless_more_are_up(join, tmp_path, monkeypatch):
    config = yaml.safe_load((ROOT / "clusters/aws.yaml").read_text())
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PERENNIAL_NODE", "1")
    launcher, _ = join(HEAD)
    assert launcher.layout(LARGE_BATCH, 1, 1) == Layout("cuda", 4, 1, 12)
    assert launcher.layout(LARGE_BATCH, 8, 8) == Layout("cuda", 2, 8, 12)
    assert launcher.layout(Config(workers=16), 1, 1).workers == 16
    launcher, _ = join(HEAD, *[{"CPU": 48, "GPU": 4}] * 2)
    assert launcher.layout(LARGE_BATCH, 1, 1).workers == 8


@pytest.mark.parametrize("autoscales", [True, False])
def test_kuberay_waits_for_the_gpus_that_it_can_start_or_warns(autoscales, join, monkeypatch):
    def group(limits, **rest):
        containers = [{"resources": {"limits": {"memory": "32Gi", **limits}}}]
        return {"rayStartParams": {}, "template": {"spec": {"containers": containers}}, **rest}

    workers = group({"cpu": "16", "nvidia.com/gpu": 2}, groupName="gpu", minReplicas=0, maxReplicas=2**31 - 1)
    spec = {"enableInTreeAutoscaling": autoscales, "headGroupSpec": group({"cpu": "4"}), "workerGroupSpecs": [workers]}
    served = {"rayclusters/lab": {"metadata": {"name": "lab", "namespace": "vision"}, "spec": spec}}
    monkeypatch.setattr(KubernetesHttpApiClient, "get", lambda _, path: served[path])
    pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "RAY_CLUSTER_NAME": "lab", "RAY_CLUSTER_NAMESPACE": "vision"}
    for name, value in pod.items():
        monkeypatch.setenv(name, value)
    launcher, said = join(HEAD)
    assert launcher.layout(LARGE_BATCH, 1, 1) == (Layout("cuda", 2, 1, 8) if autoscales else Layout("cpu", 4, 1, 1))
    assert any("warning: training on CPUs" in line for line in said) != autoscales


def test_an_apple_gpu_is_not_taken_for_cuda(join):
    apple = AppleGPUAcceleratorManager._parse_apple_chip
    for kind, device in [(apple("Apple M2"), "cpu"), (apple("Apple M3 Max"), "cpu"), ("M60", "cuda"), ("L4", "cuda")]:
        launcher, _ = join(HEAD | {"GPU": 1, f"accelerator_type:{kind}": 1})
        assert launcher.layout(Config(), 1, 1).device == device


def test_an_idle_node_that_was_scaled_down_is_not_lost(monkeypatch):
    reasons = ["AUTOSCALER_DRAIN_IDLE", "AUTOSCALER_DRAIN_PREEMPTED", "UNEXPECTED_TERMINATION"]
    nodes = [{"Alive": False, "DeathReason": NodeDeathInfo.Reason.Value(reason)} for reason in reasons]
    monkeypatch.setattr(ray, "nodes", lambda: nodes)
    assert lost_node_count() == 2


def test_a_storage_error_while_polling_does_not_end_the_command(join, tmp_path, monkeypatch):
    outcome, polled = Future(), []

    def unavailable(_, name):
        polled.append(name)
        if len(polled) == 3:
            outcome.set_result({"trial": "its own outcome"})
        raise OSError("AWS Error SLOW_DOWN during HeadObject operation")

    monkeypatch.setattr(Folder, "has", unavailable)
    monkeypatch.setattr(on_ray, "outside_main_thread", lambda _: outcome)
    job = TrainingJob("", {"node_wait_seconds": 0}, Folder(str(tmp_path)), Folder(str(tmp_path)))
    assert join(HEAD)[0]._attempt([job], Layout("cpu", 1, 1, 1)) == {"trial": "its own outcome"}


def test_a_reader_on_azure_never_sees_an_emptied_file(tmp_path, monkeypatch):
    seen = []

    class EmptiesOnOpening:  # as pyarrow's Azure file system does, and its local one too
        type_name = fs.AzureFileSystem("account", account_key="a2V5").type_name

        def __getattr__(self, name):
            return getattr(fs.LocalFileSystem(), name)

        def open_output_stream(self, path, compression):
            stream = fs.LocalFileSystem().open_output_stream(path, compression)
            seen.append(run.read_json("progress.json"))
            return stream

    (tmp_path / "run").mkdir()
    monkeypatch.setattr(folder, "_open", lambda _: (EmptiesOnOpening(), str(tmp_path / "run")))
    run = Folder("abfs://runs")
    run.write_json("progress.json", {"step": 1})
    run.write_json("progress.json", {"step": 2})
    assert [*seen, run.read_json("progress.json")] == [None, {"step": 1}, {"step": 2}]
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["progress.json"]


def test_a_durable_write_works_where_folders_cannot_be_opened(tmp_path, monkeypatch):
    def as_on_windows(path, *arguments, opener=os.open, **options):
        if Path(path).is_dir():
            raise PermissionError(13, "Permission denied")
        return opener(path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", as_on_windows)
        Folder(str(tmp_path)).write("file", b"whole")
    assert (tmp_path / "file").read_bytes() == b"whole"
