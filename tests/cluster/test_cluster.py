"""The user's two commands, from a third host. The tests share one cluster."""

import os
import shutil
import signal

import pytest
from PIL import Image

from orchestration.cluster import DASHBOARD_PORT, MLFLOW_PORT
from tests.cluster.hosts import S3_SECRET
from tests.commands import finish, tiny_words, wait_until

pytestmark = pytest.mark.cluster
STATUS_OF = (
    "import sys, urllib.request as web\n"
    "try: print(web.urlopen(sys.argv[1], timeout=20).status)\n"
    "except OSError as error: print(getattr(error, 'code', 'closed'))"
)


def http_status(host, address):
    return host.run("python", "-c", STATUS_OF, address).strip()


def test_the_sweep_trains_on_both_nodes_and_survives_a_killed_worker_and_a_closed_laptop(cluster):
    user, head, worker = cluster.user, cluster.head, cluster.worker
    for host in (head, worker):
        assert "Read-only" in host.run("touch", f"{host.environment['PERENNIAL_ENVIRONMENT']}/x", status=1)
        host.hold_at(1, 3)
    changed = user.project / "orchestration/launch/recorder.py"  # after `ray up`, and never committed
    changed.write_text(changed.read_text().replace("}  accuracy {", "}  my accuracy {"))

    command = user.start_sweep("s")
    wait_until(lambda: head.held() and worker.held(), command)
    os.killpg(command.pid, signal.SIGKILL)
    output = finish(command, -signal.SIGKILL)
    assert f"Submitted s on the cluster perennial at {head.address}" in output
    assert "Recipe: cpg/digits" in output
    assert "running" in user.run("perennial", "status")

    worker.run("kill", "-9", worker.held())
    head.release()
    worker.release()
    command = user.start_sweep("s")
    output = finish(command)
    assert "Attached s" in output
    assert "on a Ray cluster of 2 nodes" in output
    assert "resuming at task 1, step 2" in output
    assert "task 3/3  my accuracy" in output
    assert "Plot: cluster-results/s/eta.png" in output
    assert (user.project / "cluster-results/s/eta.png").exists()
    assert not (user.project / "runs").exists()
    user.assert_like_the_unbroken_sweep("s", head)

    user.run("perennial", "export", "s", "model")
    user.run("perennial", "report", "s")
    assert "my_method:Faulty" in (user.project / "model/model.json").read_text()
    assert "eta=0.5" in (user.project / "reports/s/report.html").read_text()


def test_the_dashboard_and_mlflow_are_reached_through_ssh_alone(cluster):
    user, head = cluster.user, cluster.head
    for port in (DASHBOARD_PORT, MLFLOW_PORT):
        assert http_status(user.laptop, f"http://{head.address}:{port}/") == "closed"
    assert http_status(head, f"http://127.0.0.1:{DASHBOARD_PORT}/api/jobs/") == "401"

    ui = user.start("perennial", "ui", "--port", "5123")
    assert any("MLflow is at http://127.0.0.1:5123" in line for line in ui.stdout)
    assert http_status(user.laptop, "http://127.0.0.1:5123/health") == "200"
    os.killpg(ui.pid, signal.SIGKILL)
    finish(ui, -signal.SIGKILL)


def test_what_a_node_cannot_reach_or_the_cluster_cannot_supply_is_refused_before_training(cluster):
    user, head, worker = cluster.user, cluster.head, cluster.worker
    run = ["perennial", "run", "cpg/digits", *tiny_words()]
    assert "no GPU" in user.run(*run, "device=cuda", status=2)
    assert f"The node {worker.address} does not see" in user.run(*run, "--storage", "/mnt/unshared", status=2)

    for number in range(24):
        (folder := user.project / "my photos" / "abcdef"[number % 6]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (10 * number, 0, 0)).save(folder / f"{number}.png")
    user.run("perennial", "upload", "my photos")
    assert [len(list(host.home.glob("perennial/data/my photos/*/*.png"))) for host in (head, worker)] == [24, 24]
    shutil.rmtree(worker.home / "perennial/uploads")
    output = user.run(*run, "data.source=my photos", status=2)
    assert f"The node {worker.address} cannot read the data" in output
    assert "perennial upload" in output
    Image.new("RGB", (8, 8), "blue").save(folder / "later.png")
    assert "differs from /mnt/project/my photos" in user.run(*run, "data.source=my photos", status=2)
    assert "cpg-digits" not in user.run("perennial", "status")


def test_no_credential_reaches_a_log_a_config_or_mlflow(cluster, network):
    token = (cluster.head.home / ".ray/auth_token").read_text().strip()
    assert token not in cluster.launch_output
    assert S3_SECRET not in cluster.launch_output
    for host in network.hosts:
        search = ["grep", "-rlsF", "-D", "skip", "-e", S3_SECRET, "-e", token, "/mnt", "/tmp"]
        found = set(host.run("sh", "-c", '"$@"; true', "sh", *search).split())
        assert found == {"/mnt/.aws/credentials", "/mnt/.ray/auth_token"}
    stored = [file.read_bytes() for file in (network.folder / "s3/bucket").rglob("*") if file.is_file()]
    assert stored
    assert not any(secret.encode() in content for content in stored for secret in (S3_SECRET, token))


def test_a_cluster_that_is_unreachable_is_an_error_and_never_a_local_run(cluster):
    cluster.head.set_connected(False)
    try:
        assert "does not answer" in finish(cluster.user.start_sweep("t"), 2)
    finally:
        cluster.head.set_connected(True)
    assert not (cluster.user.project / "runs").exists()
