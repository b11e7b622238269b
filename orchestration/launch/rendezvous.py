"""Lets Ray Train's workers on one host find each other through a file.

PyTorch's usual store listens on all interfaces without authentication, and asks DNS for its clients' names.
"""

import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.train.torch import TorchConfig
from ray.train.torch.config import _set_torch_distributed_env_vars, _setup_torch_process_group, _TorchBackend


class _Backend(_TorchBackend):
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if len(set(worker_group.execute(_node_id))) > 1:
            super().on_start(worker_group, backend_config)
            return
        worker_group.execute(_set_torch_distributed_env_vars)
        group = {
            "backend": backend_config.backend,
            "init_method": worker_group.execute_single(0, _new_file),
            "world_size": len(worker_group),
            "timeout_s": backend_config.timeout_s,
        }
        ranks = range(len(worker_group))
        ray.get(
            [worker_group.execute_single_async(r, _setup_torch_process_group, world_rank=r, **group) for r in ranks]
        )


@dataclass
class QuietTorchConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_Backend]:
        return _Backend


def _node_id() -> str:
    return ray.get_runtime_context().get_node_id()


def _new_file() -> str:
    return f"file://{Path(tempfile.gettempdir(), f'perennial-group-{uuid.uuid4().hex}')}"
