"""A simulated or a real device, and the two processes that run checks on it."""

import gc
import multiprocessing
import os
import pickle
import sys
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import torch
import torch.distributed as dist

import tests.forking  # noqa: F401
from cl_core.training.collectives import Collectives

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Machine:
    device: str
    simulated: bool = True

    def __str__(self):
        return f"simulated-{self.device}" if self.simulated else self.device

    @contextmanager
    def running(self):
        """Yields the events so far, by (kind, file:line). A real GPU tells only of its waits."""
        if self.simulated:
            from tests.gpu.simulator import simulated_gpu

            with simulated_gpu(self.device) as gpu:
                yield gpu.events
        else:
            with _real_waits() if self.device == "cuda" else nullcontext(Counter()) as events:
                yield events

    @contextmanager
    def group(self, rank):
        """Two workers. The simulated ones talk through gloo, under NCCL's rules."""
        is_nccl = self.device == "cuda" and not self.simulated
        if is_nccl:
            torch.cuda.set_device(rank)
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        place = {"init_method": Path("rendezvous").absolute().as_uri(), "rank": rank, "world_size": 2}
        dist.init_process_group("nccl" if is_nccl else "gloo", timeout=timedelta(minutes=2), **place)
        try:
            with _nccl_rules() if self.simulated else nullcontext():
                yield Collectives.of_process_group()
        finally:
            dist.destroy_process_group()


@contextmanager
def _real_waits():
    events = Counter()

    def count(message, _, file, line, *__):
        events["wait", f"{file}:{line}"] += "synchronizing" in str(message)

    with warnings.catch_warnings(action="always"), patch("warnings.showwarning", count):
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield events
        finally:
            torch.cuda.set_sync_debug_mode("default")


def _nccl_rules():
    reduce, broadcast = dist.all_reduce, dist.broadcast

    def all_reduce(tensor):
        if not tensor.is_cuda:
            raise RuntimeError("NCCL was given a tensor on the CPU")
        reduce(tensor.values_on_cpu)

    def broadcast_object_list(objects, src):
        torch.zeros((), device="cuda").item()  # NCCL passes the pickle through the GPU, and waits for it
        content = torch.frombuffer(bytearray(pickle.dumps(objects)), dtype=torch.uint8)
        broadcast(size := torch.tensor(len(content)), src)
        broadcast(content := content if dist.get_rank() == src else content.new_empty(int(size)), src)
        if dist.get_rank() != src:
            objects[:] = pickle.loads(content.numpy())

    return patch.multiple(
        dist, get_backend=lambda: "nccl", all_reduce=all_reduce, broadcast_object_list=broadcast_object_list
    )


class CheckFailed(Exception):
    pass


class Processes:
    """They outlive a check, since the simulator cannot be removed from a process, and takes a second to install."""

    def __init__(self):
        self._pools = [ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), gc.freeze) for _ in range(2)]

    def alone(self, check, *arguments):
        return self._results([self._pools[0].submit(_call, Path.cwd(), dict(os.environ), check, *arguments)])[0]

    def as_two_workers(self, check, *arguments):
        """Each gets its rank as the last argument."""
        common = (_call, Path.cwd(), dict(os.environ), check, *arguments)
        return self._results([pool.submit(*common, rank) for rank, pool in enumerate(self._pools)])

    def close(self):
        for pool in self._pools:
            pool.shutdown()

    def _results(self, futures):
        outcomes = [future.result() for future in futures]
        named = [f"worker {rank}: " if len(outcomes) > 1 else "" for rank in range(len(outcomes))]
        if failures := [name + failure for name, (_, failure) in zip(named, outcomes, strict=True) if failure]:
            raise CheckFailed("\n".join(failures))
        return [result for result, _ in outcomes]


def _call(folder, environment, check, *arguments):
    """The result, or else the error with the project's own lines that led to it."""
    os.chdir(folder)
    os.environ.update(environment)
    sys.modules["mlflow"] = None  # it sees no tensor, and takes seconds
    try:
        return check(*arguments), None
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_ours(Path(frame.filename))]
        return None, f"{type(error).__name__}: {error}\n{''.join(traceback.format_list(frames[-4:]))}"


def _is_ours(file):
    return file.is_relative_to(ROOT) and "site-packages" not in file.parts and file.name != "simulator.py"
