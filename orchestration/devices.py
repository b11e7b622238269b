"""Finds this machine's devices, and divides devices among trials so that all that is started can be placed."""

import math
import re
import warnings
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING

from cl_core.errors import InputError
from orchestration.console.formats import count

if TYPE_CHECKING:  # Ray's helper processes read a layout, and need no PyTorch
    import torch

_MOST_CPU_WORKERS = 8
"""Beyond this, `auto` gives a trial's workers more threads instead."""
_MOST_LOADERS = 16
_FEWEST_IMAGES_PER_GPU = 32
"""With fewer, launching the kernels takes longer than running them, so `auto` uses fewer GPUs."""
_WORKER_BYTES = 1.5 * 2**30
"""What a CPU worker takes before it sees an image."""


@dataclass(frozen=True)
class Node:
    cores: int
    gpus: int
    memory: float


@dataclass(frozen=True)
class Layout:
    device: str
    workers: int
    """Per trial."""
    at_once: int
    """Trials that run at the same time."""
    cores: float
    """Per worker. Below 1 where workers outnumber the cores."""
    per_gpu: int = 1
    """Trials that share a GPU."""

    @property
    def threads(self) -> int:
        """Beside a GPU they serve the solvers at a task's end, when the loaders are idle."""
        return max(1, int(self.cores)) if self.device == "cpu" else 1 + self.spare_cores

    @property
    def spare_cores(self) -> int:
        """Free to decode images, beside a worker that computes on a GPU."""
        return 0 if self.device == "cpu" else min(_MOST_LOADERS, max(0, int(self.cores) - 1))

    @property
    def resources(self) -> dict[str, float]:
        """What Ray reserves for a worker."""
        return {"GPU": math.floor(100 / self.per_gpu) / 100} if self.device == "cuda" else {"CPU": self.cores}

    def fits(self, nodes: list[Node]) -> bool:
        """Whether one trial's workers can be placed."""
        if self.device == "cuda":
            return sum(node.gpus for node in nodes) >= self.workers
        return sum(node.cores * 100 // round(self.cores * 100) for node in nodes) >= self.workers

    def __str__(self) -> str:
        gpu = "1 GPU" if self.per_gpu == 1 else f"1/{self.per_gpu} GPU"
        each = count(self.cores, "core") if self.device == "cpu" else gpu
        return f"{count(self.workers, 'worker')} with {each}{' each' if self.workers > 1 else ''}"


def plan_layout(
    nodes: list[Node],
    device: str,
    workers: int | str,
    trials: int,
    batch_size: int,
    trials_per_gpu: int = 1,
    due: int | None = None,
) -> Layout:
    """Choose the workers per trial, and the trials at once.

    `due` is how many of the `trials` are left. They share GPUs only as far as they must.
    """
    cores, gpus = sum(node.cores for node in nodes), sum(node.gpus for node in nodes)
    if device == "auto":
        device = "cuda" if gpus else "cpu"
    if device == "cuda" and not gpus:
        raise InputError("device is cuda, but there is no GPU that PyTorch can use. Use device=cpu or device=auto.")
    if device == "cpu" and not cores:
        raise InputError("The Ray cluster has no CPU to train on. Start a node that has one.")
    slots = {"cuda": gpus, "mps": 1}.get(device) or min(
        cores, max(1, int(sum(n.memory for n in nodes) / _WORKER_BYTES))
    )
    if isinstance(workers, str):
        useful = min(batch_size, _MOST_CPU_WORKERS) if device == "cpu" else batch_size // _FEWEST_IMAGES_PER_GPU
        workers = max(1, min(slots // trials, useful))
    if device != "cpu" and workers > slots:
        raise InputError(f"workers is {workers}, but each needs its own GPU. Use {slots} or fewer.")
    at_once = min(trials, max(1, slots // workers))
    if device == "cuda":
        # NCCL refuses two workers of one group on one GPU, so only lone workers share.
        per_gpu = min(trials_per_gpu, math.ceil((due or trials) / gpus)) if workers == 1 else 1
        cores_each = min(node.cores // (node.gpus * per_gpu) for node in nodes if node.gpus)
        return Layout(device, workers, min(trials, at_once * per_gpu), cores_each, per_gpu)
    return Layout(device, workers, at_once, _cores_each(nodes, workers * at_once))


def workers_while_scaling_up(promised: list[Node], alive: list[Node], device: str, trials: int, batch_size: int) -> int:
    """`auto` where an autoscaler may start the `promised` nodes: no more than one of them holds, or those that are up.

    A group starts only when all its workers are placed, and a cloud may never grant every node at once.
    """
    whole = plan_layout(promised, device, "auto", trials, batch_size)
    slots = attrgetter("gpus" if whole.device == "cuda" else "cores")
    return min(whole.workers, max(sum(map(slots, alive)), *map(slots, promised), 1))


def _cores_each(nodes: list[Node], workers: int) -> float:
    """The most cores that each of the workers can have, given that none may span two nodes."""
    for cores in range(max(node.cores for node in nodes), 0, -1):
        if sum(node.cores // cores for node in nodes) >= workers:
            return cores
    per_core = math.ceil(workers / sum(node.cores for node in nodes))
    return math.floor(100 / per_core) / 100


def this_machine(device: str) -> Node:
    import joblib
    import psutil
    import torch

    if device == "mps" and not torch.backends.mps.is_available():
        raise InputError("device is mps, but PyTorch finds no Apple GPU here. Use device=cpu or device=auto.")
    require_usable_gpus(device)
    # joblib counts the cores that this process may really use: affinity and container limits included.
    return Node(joblib.cpu_count(), torch.cuda.device_count(), psutil.virtual_memory().total)


def require_usable_gpus(device: str) -> None:
    """Refuse GPUs that the driver lists but this build of PyTorch cannot use, unless the run does not ask for them."""
    import torch

    if device not in ("auto", "cuda") or not torch.cuda.device_count():
        return
    build = f"PyTorch {torch.__version__} is built for CUDA {torch.version.cuda}"
    with warnings.catch_warnings(record=True, action="always") as said:
        if not torch.cuda.is_available():
            reason = " ".join(str(warning.message).partition(" Please")[0] for warning in said)
            problem = f"{build}, and the NVIDIA driver is too old for that, or does not work. {reason}".strip()
        else:
            major, minor = min(map(torch.cuda.get_device_capability, range(torch.cuda.device_count())))
            built_for = [int(found) for found in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
            if torch.version.hip or 10 * major + minor >= min(built_for, default=0):
                return
            problem = f"{build}, which has dropped GPUs of compute capability {major}.{minor}."
    raise InputError(
        f"The GPU cannot be used. {problem} Install a build for an older CUDA from PyTorch's own index "
        "(make run TORCH_INDEX=URL; see docs/gpu.md), or use device=cpu. `nvidia-smi` shows the driver's newest CUDA."
    )


def layout_here(device: str) -> Layout:
    """Resolve the `device` setting for work in this process."""
    return plan_layout([this_machine(device)], device, workers=1, trials=1, batch_size=1)


def device_here(device: str) -> "torch.device":
    import torch

    return torch.device(layout_here(device).device)
