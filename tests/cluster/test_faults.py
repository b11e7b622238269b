"""The fault table of docs/cluster.md, on two nodes with S3. The tests share one cluster."""

import os
import signal
import time

import psutil
import pytest
from pyarrow import fs

from tests.cluster.hosts import BRIDGE, S3_KEY, S3_PORT, S3_SECRET, wait_for
from tests.commands import finish, wait_until

pytestmark = pytest.mark.soak


def held_in_task_2(cluster, name, *more):
    """A sweep whose two trials, one on each node, have checkpointed step 2 of task 2 and stand in step 3."""
    for host in (cluster.head, cluster.worker):
        host.release()
        host.hold_at(2, 3)
    command = cluster.user.start_sweep(name, *more)
    wait_until(lambda: cluster.head.held() and cluster.worker.held(), command)
    return command


def release(cluster):
    cluster.head.release()
    cluster.worker.release()


def processes(host, text):
    """Found from outside, among the descendants of the host's first process."""
    return [p for p in psutil.Process(host.pid).children(recursive=True) if text in " ".join(p.cmdline())]


def assert_goes_on(cluster, name, command, step=2):
    assert f"resuming at task 2, step {step}" in finish(command)
    cluster.user.assert_like_the_unbroken_sweep(name, cluster.head)


def test_worker_killed_and_mlflow_down_for_whole_tasks(cluster):
    command = held_in_task_2(cluster, "worker")
    server = processes(cluster.head, "mlflow")
    assert server
    for process in server:
        process.kill()
    cluster.worker.run("kill", "-9", cluster.worker.held())
    cluster.worker.release()
    cluster.head.hold_at(3, 4)  # the sweep's last step there; by then MLflow has missed task 2 and most of task 3
    (cluster.head.faults / "held").unlink()
    wait_until(cluster.head.held, command)
    cluster.head.run("perennial/node", "start", "mlflow")
    release(cluster)
    output = finish(command)
    assert "MLflow does not answer" in output
    assert "resuming at task 2, step 2" in output
    cluster.user.assert_like_the_unbroken_sweep("worker", cluster.head)


def test_driver_killed_and_a_checkpoint_truncated(cluster):
    command = held_in_task_2(cluster, "driver")
    for driver in processes(cluster.head, "-m orchestration.cluster.job"):
        driver.kill()
    assert "ended abruptly" in finish(command, 1)
    wait_for(lambda: not any(processes(host, "ray::ImplicitFunc") for host in (cluster.head, cluster.worker)))
    release(cluster)

    s3 = fs.S3FileSystem(
        access_key=S3_KEY, secret_key=S3_SECRET, region="us-east-1", endpoint_override=f"http://{BRIDGE}:{S3_PORT}"
    )
    newest = max(
        file.path for file in s3.get_file_info(fs.FileSelector("bucket/runs/driver/trials/eta=1,seed=2024/checkpoints"))
    )
    start = s3.open_input_stream(newest).read(1000)
    with s3.open_output_stream(newest) as file:
        file.write(start)

    output = cluster.user.run("perennial", "resume", "driver", "workers=2")
    assert "each on 2 workers" in output
    assert "is damaged" in output
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert "eta=1,seed=2024 resuming at task 2, step 1" in lines
    assert "eta=0.5,seed=2024 resuming at task 2, step 2" in lines
    cluster.user.assert_like_the_unbroken_sweep("driver", cluster.head)


def test_node_cut_off_uses_up_no_retry(cluster):
    command = held_in_task_2(cluster, "cut", "retries=0")
    cluster.worker.set_connected(False)
    cluster.head.release()
    try:
        assert_goes_on(cluster, "cut", command)
    finally:
        cluster.worker.set_connected(True)
        release(cluster)


def test_node_preempted_and_replaced_uses_up_no_retry(cluster):
    """One group spans both nodes, so it can go on only once the head has set the worker up again."""
    release(cluster)
    cluster.worker.hold_at(2, 3)
    command = cluster.user.start_sweep("spot", "retries=0", "workers=2")
    wait_until(cluster.worker.held, command)
    cluster.worker.power_off()
    cluster.worker.release()
    cluster.worker.boot()
    assert_goes_on(cluster, "spot", command)


def test_a_node_that_stays_away_is_a_clear_stop_that_resumes_on_the_others(cluster):
    release(cluster)
    wait_for(lambda: processes(cluster.worker, "raylet"))
    cluster.worker.hold_at(2, 3)
    words = ["workers=2", "node_wait_seconds=20"]
    command = cluster.user.start_sweep("away", *words)
    wait_until(cluster.worker.held, command)
    cluster.worker.power_off()
    cluster.worker.release()
    try:
        assert "has had no room for 2 workers" in finish(command, 1)
        assert_goes_on(
            cluster, "away", cluster.user.start_sweep("away", "workers=1", "node_wait_seconds=1", recipe=["cpg/digits"])
        )
    finally:
        cluster.worker.boot()


def test_head_restarted_and_ctrl_c_and_ray_down(cluster):
    user, head = cluster.user, cluster.head
    command = held_in_task_2(cluster, "head")
    head.power_off()
    assert "was lost" in finish(command, 1)
    head.boot()
    user.ray_up()

    for host in (head, cluster.worker):
        host.release()
        host.hold_at(3, 2)
    command = user.start_sweep("head")
    wait_until(lambda: head.held() and cluster.worker.held(), command)
    os.kill(psutil.Process(command.pid).children()[0].pid, signal.SIGINT)
    wait_for(lambda: list((head.folder.parent / "s3/bucket/runs/head").glob("stop")))
    time.sleep(3)  # workers look at an object store only so often, and these would finish sooner
    release(cluster)
    output = finish(command, 130)
    assert "resuming at task 2, step 2" in output

    user.run("ray", "down", "--yes", "cluster.yaml")
    assert not processes(head, "gcs_server")
    assert "no run in runs" in user.run("perennial", "status")
    user.ray_up()
    assert "resuming at task 3" in finish(user.start_sweep("head"))
    user.assert_like_the_unbroken_sweep("head", head)
