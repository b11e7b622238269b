"""One process at a time works in a run's folder, wherever the others are."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, chdir, suppress
from pathlib import Path

import pytest

import orchestration
from orchestration import InputError, TrainingFailed
from orchestration.launch.recorder import Recorder
from orchestration.storage import lease
from orchestration.storage.folder import Folder
from orchestration.storage.store import Store
from tests.cluster.hosts import MINIO, wait_for
from tests.tiny import TINY


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    if not shutil.which(MINIO):
        pytest.skip("needs MinIO")
    ((folder := tmp_path_factory.mktemp("s3")) / "data/bucket").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"MINIO_ROOT_USER": "tester", "MINIO_ROOT_PASSWORD": "tester-secret", "MINIO_BROWSER": "off"}
    command = [MINIO, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    server = subprocess.Popen(command, env=settings | {"HOME": str(folder), "MINIO_UPDATE": "off"})
    uri = f"s3://bucket/runs?scheme=http&region=us-east-1&endpoint_override=127.0.0.1:{port}"

    def answers():
        with suppress(InputError, OSError), socket.create_connection(("127.0.0.1", port)):
            return Store(uri)

    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_ACCESS_KEY_ID", settings["MINIO_ROOT_USER"])
            patch.setenv("AWS_SECRET_ACCESS_KEY", settings["MINIO_ROOT_PASSWORD"])
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            wait_for(answers, 60)
            yield uri
    finally:
        server.kill()
        server.wait()


@pytest.fixture(params=["disk", "bucket"])
def storage(request, tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_SECONDS", 0.1)
    monkeypatch.setitem(sys.modules, "mlflow", None)
    return tmp_path / "runs" if request.param == "disk" else request.getfixturevalue("bucket")


@pytest.mark.parametrize("machine", ["same", "other"])
def test_a_second_holder_is_refused_from_any_folder_or_machine(storage, machine, monkeypatch):
    Path("elsewhere").mkdir()
    with Store(storage).lock("a"), chdir("elsewhere"):
        if machine == "other":
            monkeypatch.setattr(lease, "_machine", lambda: "other")
        assert Store(storage).is_live("a") and not Store(storage).is_live("b")
        with pytest.raises(InputError, match="Another process is working on 'a'"), Store(storage).lock("a"):
            pass
    assert not Store(storage).is_live("a") and Store(storage).root.names() == []


def test_of_many_that_begin_together_no_two_hold_it(storage):
    holding, most, start = [], [0], threading.Barrier(6)

    def contend():
        start.wait()
        with suppress(InputError), Store(storage).lock("a") as own:
            holding.append(own)
            time.sleep(0.2)
            most.append(len(holding))
            holding.remove(own)

    threads = [threading.Thread(target=contend) for _ in range(start.parties)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert max(most) == 1


def test_a_holder_that_leaves_does_not_delete_the_lease_of_the_next(storage, monkeypatch):
    """The next one tries just after the leaving one has seen that the folder can go."""
    entries, taken = Folder._entries, []

    def then_another_begins(folder):
        monkeypatch.setattr(Folder, "_entries", entries)
        found = entries(folder)
        with suppress(InputError):
            taken.append(next_one.enter_context(Store(storage).lock("a")))
        return found

    with ExitStack() as next_one:
        with Store(storage).lock("a"):
            monkeypatch.setattr(Folder, "_entries", then_another_begins)
        monkeypatch.setattr(Folder, "_entries", entries)
        own = taken[0] if taken else next_one.enter_context(Store(storage).lock("a"))
        assert Store(storage).folder("a").has(own)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("machine", ["same", "other"])
def test_a_killed_holder_is_passed_over_at_once_or_when_its_lease_expires(machine, monkeypatch):
    if (child := os.fork()) == 0:
        try:
            with Store().lock("a"):
                os.kill(os.getpid(), signal.SIGKILL)
        finally:
            os._exit(1)
    os.waitpid(child, 0)
    (left,) = Path("runs/a").iterdir()
    if machine == "other":
        monkeypatch.setattr(lease, "_machine", lambda: "other")
        monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.4)
    else:
        assert not Store().is_live("a")
    with Store().lock("a"):
        assert not left.exists()


def test_a_holder_that_lost_its_lease_stops_and_the_run_can_be_finished_and_deleted(storage, monkeypatch):
    def run():
        changes = TINY | {"data.classes": 2, "data.tasks": 1}
        return orchestration.run("cpg/digits", changes, name="lost", storage=storage, no_ray=True)

    def taken_over(recorder, progress):
        recorder.job.root.delete(recorder.job.lease)
        recorder._last_beat = 0
        return advanced(recorder, progress)

    advanced, folder = Recorder.advanced, Store(storage).folder("lost")
    with monkeypatch.context() as patch, pytest.raises(TrainingFailed, match="lost its lease"):
        patch.setattr(Recorder, "advanced", taken_over)
        run()
    assert not {"results.json", "failure.json", "stop"} & set(folder.names())
    assert run()["steps"] == [6]
    orchestration.delete("lost", storage=storage)
    assert "lost" not in Store(storage).root.names()
