"""A Ray that a command starts ends whole with it."""

import sys
from pathlib import Path

import psutil
import pytest

from tests.commands import finish, start

pytestmark = pytest.mark.slow

WORKER_STUCK_IN_ITS_EXIT = """
import atexit, os, pathlib, time
from orchestration.devices import Node
from orchestration.launch.ray_runtime import local_ray

stuck = pathlib.Path("stuck").resolve()

def never_end():
    stuck.write_text(str(os.getpid()))
    time.sleep(600)

with local_ray(Node(1, 0, 0)):
    import ray

    @ray.remote
    class Worker:
        def leave(self):
            atexit.register(never_end)
            ray.actor.exit_actor()

    first = Worker.remote()  # takes the worker that Ray starts with
    ray.get(first.__ray_ready__.remote())
    worker = Worker.remote()
    worker.leave.remote()
    while not (stuck.exists() and stuck.read_text()):
        time.sleep(0.1)
"""


def test_a_worker_that_is_stuck_in_its_own_exit_does_not_outlive_the_command():
    finish(start(program=[sys.executable, "-c", WORKER_STUCK_IN_ITS_EXIT]))
    stuck = [process for process in psutil.process_iter() if process.pid == int(Path("stuck").read_text())]
    _, alive = psutil.wait_procs(stuck, timeout=30)
    for process in alive:
        process.kill()
    assert not alive
