"""The share of a run's time in which it waits for images, when a step takes as long as the loaders need for its batch.

The loop, the loader and the augmentation are the real ones, on tasks as in `imagenet-r-100`. The step only sleeps.
"""

import itertools
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import joblib
from torch import Tensor

from cl_core.data.batches import Batch
from cl_core.data.loader import Loader, Request
from cl_core.data.scenario import Task, load_scenario
from cl_core.methods.contract import Method, Output
from cl_core.training.sequence import Learner
from cl_core.training.sharding import Shard, ShardedImages
from measures.generated import write_images
from orchestration.config.resolve import load_config
from orchestration.devices import device_here

PHOTO = (400, 300)
_SETTINGS = [
    f"method.name={__name__}:StandIn",
    "backbone.name=test_vit",
    "backbone.weights=random",
    "images.augment=autoaugment-imagenet,crop",
    "data.tasks=2",
    "train.epochs=20",
]


class StandIn(Method):
    def forward(self, batch: Batch) -> Output:
        return Output(batch.images.flatten(1)[:, : self.backbone.width])


@dataclass
class Waiting:
    seconds: float = 0.0


@contextmanager
def waiting_for_images(step_seconds_per_image: float = 0.0) -> Iterator[Waiting]:
    """Counts the time that any loop waits for the loader. A batch is then held for at least the step's time."""
    waiting, load = Waiting(), Loader.load

    def timed(loader: Loader, requests: Iterable[Request]) -> Iterator[tuple[Request, list[Tensor]]]:
        asked = time.perf_counter()
        for request, pieces in load(loader, requests):
            arrived = time.perf_counter()
            waiting.seconds += arrived - asked
            yield request, pieces
            time.sleep(max(0.0, arrived + len(request.rows) * step_seconds_per_image - time.perf_counter()))
            asked = time.perf_counter()

    with patch.object(Loader, "load", timed):
        yield waiting


def measure(overrides: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        source = write_images(Path(folder), 4, PHOTO)
        loaders = f"train.loader_processes={min(16, max(2, joblib.cpu_count() - 1))}"
        for batch_size, by_epoch in ((128, False), (96, False), (128, True)):
            own = [f"data.source={source}", f"train.batch_size={batch_size}", loaders]
            config = load_config("linear-probe/custom", [*_SETTINGS, *own, *overrides])
            learner = Learner(config, load_scenario(config.data, config.seed), device_here(config.device))
            rate = _steady_rate(learner)
            with waiting_for_images(1 / rate) as waiting, _a_read_for_each_epoch() if by_epoch else nullcontext():
                start = time.perf_counter()
                learner.run()
                share = waiting.seconds / (time.perf_counter() - start)
            batches = learner.schedule(learner.scenario.tasks[0]).steps_per_epoch
            print(
                f"{batches} batches an epoch{', read epoch by epoch' if by_epoch else ''}: waits {share:.1%} of the "
                f"time, with {config.train.loader_processes} loaders that give {rate:.0f} images a second",
                flush=True,
            )


def _steady_rate(learner: Learner) -> float:
    """Images a second within one long read, once the processes have started."""
    task, train = learner.scenario.tasks[0], learner.experiment.train
    per_epoch = learner.schedule(task).steps_per_epoch
    for epochs in (2, min(10, train.epochs)):
        start = time.perf_counter()
        images = sum(
            shard.total for shard in learner._images.steps(task, 0, train.batch_size, range(epochs * per_epoch))
        )
    return images / (time.perf_counter() - start)


def _a_read_for_each_epoch() -> Any:
    """For comparison, a loader that drains at the end of each epoch."""
    steps = ShardedImages.steps

    def by_epoch(images: ShardedImages, task: Task, seed: int, batch_size: int, span: range) -> Iterator[Shard]:
        per_epoch = -(-len(task.rows["train"]) // batch_size)
        epochs = (span[start : start + per_epoch] for start in range(0, len(span), per_epoch))
        return itertools.chain.from_iterable(steps(images, task, seed, batch_size, epoch) for epoch in epochs)

    return patch.object(ShardedImages, "steps", by_epoch)
