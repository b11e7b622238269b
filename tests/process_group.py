"""Runs the loop in a real gloo process group, without Ray."""

import os
import pickle
import sys

import torch
import torch.distributed as dist

import tests.forking
import tests.shallow  # noqa: F401
from cl_core.training.collectives import Collectives
from cl_core.training.sequence import Learner


def learned_by_workers(experiments, workers, folder):
    """The last snapshot of each (config, scenario). One group of processes serves all."""
    torch.multiprocessing.start_processes(_work, (experiments, workers, folder), workers, start_method="forkserver")
    return pickle.loads((folder / "snapshots").read_bytes())


def _work(rank, experiments, workers, folder):
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", init_method=(folder / "rendezvous").as_uri(), rank=rank, world_size=workers)
    snapshots = []
    for config, scenario in experiments:
        learner = Learner(config, scenario, collectives=Collectives.of_process_group())
        learner.run()
        snapshots.append(learner.snapshot())
    if rank == workers - 1:  # the first worker's state is right by construction; the others must match it
        (folder / "snapshots").write_bytes(pickle.dumps(snapshots))
    dist.destroy_process_group()
