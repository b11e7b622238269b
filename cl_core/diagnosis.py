"""Why did it forget? Replays a run's weights on a few test images of each task. No training image is read."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cl_core.data.batches import Batch, Request
from cl_core.data.scenario import Scenario, Task
from cl_core.methods.contract import Method, Prompting
from cl_core.training.model import ContinualModel
from cl_core.training.state import Progress, Snapshot

IMAGES_PER_TASK = 32
_IMAGES_IN_ALL = 400
"""Long sequences get fewer per task, since every task is looked at again after each later one."""


@dataclass(frozen=True)
class Diagnosis:
    drift: dict[str, list[list[float]]]
    """For `features` and, where the method has them, `prompts`: a row for each task from the second, with a value per
    block. It is Σ‖now − then‖ / Σ max(‖now‖, ‖then‖) over earlier tasks' images. Then is the end of their own task."""
    labels: np.ndarray
    coefficients: np.ndarray | None
    """(images, blocks, units) under the final weights, for the images of `labels`."""


@torch.no_grad()
def diagnose(model: ContinualModel, scenario: Scenario, weights_by_task: Iterable[dict[str, Tensor]]) -> Diagnosis:
    """`model` must be new, with no task added."""
    count = max(4, min(IMAGES_PER_TASK, _IMAGES_IN_ALL // len(scenario.tasks)))
    requests = [_probe(task, count) for task in scenario.tasks]
    ends = list(accumulate(len(request.rows) for request in requests))
    # An image is always in the same batch, so one whose features have not moved has a drift of exactly zero.
    together = IMAGES_PER_TASK // count
    groups = (requests[start : start + together] for start in range(0, len(requests), together))
    rows = [sum((request.rows for request in group), ()) for group in groups]
    probes = list(model.reader(scenario).read(map(Request, filter(None, rows))))
    due = list(accumulate(map(bool, rows)))  # where classes recur, a group of tasks may have no test image
    at_own_end: dict[str, Tensor] = {}
    drift: dict[str, list[list[float]]] = {}
    seen: list[dict[str, Tensor]] = []
    were_fixed = False
    for task, weights in zip(scenario.tasks, weights_by_task, strict=True):
        model.restore(Snapshot(Progress(), weights), [task])
        model.method.eval()
        are_fixed = model.has_fixed_features()
        seen, were_fixed = seen if were_fixed and are_fixed else [], are_fixed
        seen += [_observe(model.method, probe) for probe in probes[len(seen) : due[task.index // together]]]
        for name in seen[0].keys() & {"features", "prompts"}:
            now = torch.cat([part[name] for part in seen])[: ends[task.index]].flatten(2)
            then = at_own_end.get(name, now[:0])
            if task.index:
                later = now[: len(then)]
                # A memory whose units are all off gives a prompt of zeros, so no single size can be the divisor.
                size = torch.maximum(then.norm(dim=2), later.norm(dim=2)).sum(0).clamp(min=1e-12)
                drift.setdefault(name, []).append(((later - then).norm(dim=2).sum(0) / size).tolist())
            at_own_end[name] = torch.cat([then, now[len(then) :]])
    mixing = [part["coefficients"] for part in seen if "coefficients" in part]
    coefficients = torch.cat(mixing).cpu().numpy() if mixing else None
    return Diagnosis(drift, torch.cat([probe.labels for probe in probes]).cpu().numpy(), coefficients)


def cosines(vectors: np.ndarray) -> np.ndarray:
    unit = F.normalize(torch.from_numpy(vectors), dim=1)
    return (unit @ unit.T).numpy()


def _probe(task: Task, count: int) -> Request:
    """Evenly spaced, and so spread over the classes, since rows are in order of class."""
    rows = task.rows["test"]
    return Request(
        tuple(rows[np.unique(np.linspace(0, len(rows) - 1, count if len(rows) else 0).round().astype(int))].tolist())
    )


def _observe(method: Method, batch: Batch) -> dict[str, Tensor]:
    """The method's prompting, and as `features` the leading token that leaves each block."""
    backbone, leaving = method.backbone, {}
    run_block = backbone.run_block

    def recording(index: int, *arguments: Any, **options: Any) -> Tensor:
        tokens = run_block(index, *arguments, **options)
        leaving[index] = tokens[:, 0].clone()  # a prompted pass comes after a query's, and replaces it
        return tokens

    backbone.run_block = recording  # type: ignore[method-assign]
    try:
        features = method(batch).features
    finally:
        del backbone.run_block
    by_block = [leaving[index] for index in sorted(leaving)] or [features]
    prompting = method.prompting(batch) if isinstance(method, Prompting) else {}
    return {"features": torch.stack(by_block, dim=1), **prompting}
