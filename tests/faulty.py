"""CPG with faults to order. A fault fires once: its file in the folder that FAULTS names is then removed."""

import os
import signal
import time
from pathlib import Path

import torch

from cl_core.methods.cpg.method import CPG


def fires(fault):
    try:
        (Path(os.environ["FAULTS"]) / fault).unlink()
    except (KeyError, FileNotFoundError):
        return False
    return True


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_with_half_the_file_written(descriptor):
    os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
    die()


class Faulty(CPG):
    """Faults are named `<what>-<task>-<step>`, where steps count from 1 since the task or the process began."""

    task = step = 0

    def add_task(self, task):
        super().add_task(task)
        self.task, self.step = task.index + 1, 0

    def begin_task(self, task, work):
        if fires(f"kill-{self.task}-0"):
            die()
        super().begin_task(task, work)

    def forward(self, batch):
        if self.training:
            self.step += 1
            place = f"{self.task}-{self.step}"
            if fires(f"kill-{place}"):
                die()
            if fires(f"kill-while-writing-{place}"):
                os.fsync = die_with_half_the_file_written
            if fires(f"crash-{place}"):
                raise RuntimeError("a bug in the method")
            if fires(f"nan-{place}"):
                self.experts.data.fill_(torch.nan)
            if fires(f"hold-{place}"):  # until the test removes the file that names this process
                (held := Path(os.environ["FAULTS"], "held")).write_text(str(os.getpid()))
                while held.exists():
                    time.sleep(0.05)
            if fires(f"wait-for-stop-{place}"):
                deadline = time.monotonic() + 120
                while not any(Path(os.environ["FAULTS"]).parent.glob("runs/*/stop")) and time.monotonic() < deadline:
                    time.sleep(0.05)
        return super().forward(batch)

    def report(self):
        if fires(f"kill-before-artifacts-{self.task}"):
            die()
        return super().report()
