"""Real signals to real processes. Each test ends with the unbroken run's weights and MLflow history."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

import orchestration
from tests.commands import FAULTY, Tracked, arm, finish, last_checkpoint, start, tiny_words, wait_until
from tests.forking import run_forked
from tests.tiny import TINY, assert_identical

pytestmark = pytest.mark.slow


def assert_like_an_unbroken_run(runs):
    orchestration.run("cpg/digits", TINY | FAULTY, name="unbroken", no_ray=True)
    assert_identical(last_checkpoint(runs / "a"), last_checkpoint(runs / "unbroken"))
    tracked = Tracked()
    assert tracked.histories("a") == tracked.histories("unbroken")
    assert tracked.runs["a"].info.status == "FINISHED"
    for task in ("tasks/001", "tasks/002", "tasks/003"):
        assert tracked.artifacts("a", task) == tracked.artifacts("unbroken", task)


def is_a_loader(process):
    with suppress(psutil.NoSuchProcess):
        return "--multiprocessing-fork" in process.cmdline()
    return False


def test_kill_9_mid_task_while_writing_and_between_tasks_loses_nothing(runs):
    words = ["run", "cpg/digits", *tiny_words(FAULTY), "train.checkpoint_seconds=0", "--name", "a", "--no-ray"]
    outputs = []
    for fault in ("kill-1-5", "kill-while-writing-2-3", "kill-before-artifacts-2"):
        arm(fault)
        outputs.append(run_forked(*words, status=-signal.SIGKILL))
        assert orchestration.status()[0]["state"] == "interrupted"
        assert bool(list(runs.glob("a/checkpoints/*.partial"))) == ("writing" in fault)
        outputs.append(orchestration.status()[0]["position"])
    assert outputs[1::2] == ["task 1, step 4", "task 2, step 2", "task 3, step 0"]

    assert "resuming at task 3, step 0" in run_forked("resume", "a")
    assert_like_an_unbroken_run(runs)


def test_ctrl_c_and_sigterm_checkpoint_at_the_next_step_under_ray(runs):
    """Ray's workers do not get the signal. One worker on one core, so that its rounding is the unbroken run's.

    At first it has a loader process, as beside a GPU.
    """
    words = ["run", "cpg/digits", *tiny_words(FAULTY), "workers=1", "--name", "a"]
    one_core = {"LOKY_MAX_CPU_COUNT": "1"}

    waiting = arm("wait-for-stop-1-4")
    process = start(*words, "train.loader_processes=1", env=one_core)
    wait_until(lambda: not waiting.exists(), process)
    (loader,) = (child for child in psutil.Process(process.pid).children(recursive=True) if is_a_loader(child))
    assert orchestration.status()[0]["state"] == "running"
    assert "Another process" in run_forked("resume", "a", status=2)
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    output = finish(process, 130)
    assert "perennial resume a" in output
    assert "Traceback" not in output
    assert Tracked().runs["a"].info.status == "KILLED"
    assert not psutil.wait_procs([loader], timeout=20)[1] or not is_a_loader(loader)

    waiting = arm("wait-for-stop-2-5")
    process = start(*words, env=one_core)
    wait_until(lambda: not waiting.exists(), process)
    process.terminate()
    assert "resuming at task 1, step 4" in finish(process, 130)
    assert orchestration.status()[0]["position"] == "task 2, step 5"

    orchestration.resume("a", no_ray=True)
    assert_like_an_unbroken_run(runs)
