"""Where two one-core workers fall short of twice one worker's speed, without Ray. Each line adds one cost."""

import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
import torch.distributed as dist

from cl_core.training.collectives import Collectives
from cl_core.training.sequence import ALONE, CPU, Next
from cl_core.training.sharding import Shard
from cl_core.training.step import TaskOptimizer, TrainingStep
from measures.later_task import cpg_and_batch
from orchestration.config.resolve import load_config
from orchestration.config.schema import Config

ROUNDS = 30


def measure(overrides: list[str]) -> None:
    config = load_config("cpg/cifar100-laptop", ["backbone.weights=random", *overrides])
    cpg_and_batch(config, CPU, 1)  # bad settings get their message here, and not in a traceback from each worker
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_work, (config, Path(folder, "group").as_uri()), nprocs=2)


def _work(rank: int, config: Config, rendezvous: str) -> None:
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
    method, batch = cpg_and_batch(config, CPU, max(2, config.train.batch_size))
    optimizer, half = TaskOptimizer(method, config.train), batch.split(len(batch) // 2)[rank]

    def step(shard: Shard, collectives: Collectives = ALONE, *, first_only: bool = False) -> None:
        if not (first_only and rank):
            TrainingStep(method, collectives, len(batch))(shard, optimizer, config.train.lr)
            collectives.compute_once(lambda: Next.CONTINUE)

    steps = {
        "the whole batch on one core": partial(step, Shard(batch, len(batch)), first_only=True),
        "half of it, the other core idle": partial(step, Shard(half, len(half)), first_only=True),
        "both halves side by side": partial(step, Shard(half, len(half))),
        "with their all-reduces": partial(step, Shard(half, len(batch)), Collectives.of_process_group()),
    }
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(1 + ROUNDS):
        for name, work in steps.items():
            start = time.perf_counter()
            work()
            dist.barrier()
            seconds[name].append(time.perf_counter() - start)
    # Means, because a run waits for its slow steps too. The first round only warms up.
    means = {name: fmean(times[1:]) for name, times in seconds.items()}
    whole = next(iter(means.values()))
    for name, mean in means.items() if rank == 0 else ():
        print(f"{name:34}{1000 * mean:8.1f} ms  {whole / mean:.2f}×", flush=True)
    dist.destroy_process_group()
