"""Estimates a run's time on this machine from a few timed steps on random pixels. No data is downloaded."""

import time
from collections.abc import Callable

import torch

from cl_core.data.batches import Batch
from cl_core.data.scenario import Task, load_scenario
from cl_core.training.model import ContinualModel
from cl_core.training.sequence import ALONE
from cl_core.training.sharding import Shard
from cl_core.training.step import TrainingStep, images_that_fit
from orchestration.config.schema import Config
from orchestration.devices import device_here

_PUBLISHED_SIZES = {
    "cifar100": (50_000, 10_000, 100),
    "imagenet-r": (24_000, 6_000, 200),
    "domainnet": (47_533, 20_450, 200),
    "core50": (119_894, 44_972, 50),
    "grocery": (2_640, 2_485, 81),
    "gtsrb": (39_209, 12_630, 43),
    "omniglot": (2_040, 680, 136),
}
"""Training images, test images and classes."""


class CostModel:
    def __init__(self) -> None:
        self._seconds: dict[str, tuple[float, float]] = {}

    def seconds(self, config: Config) -> float:
        """Training, one more pass over the training images, and testing after each task. Decoding is left out."""
        key = repr(
            (config.method.identity(through_task=1), config.backbone, config.train.precision, config.train.drop_patches)
        )
        if key not in self._seconds:
            self._seconds[key] = _seconds_per_image(config)
        training, forward = self._seconds[key]
        train, tested = _images(config)
        return train * config.train.epochs * training + (train * (1 + config.readout.copies) + tested) * forward


def _images(config: Config) -> tuple[float, float]:
    """Training images, and test images summed over the evaluations after all tasks."""
    data = config.data
    if not isinstance(data.source, str) or data.source not in _PUBLISHED_SIZES:
        tasks = load_scenario(data, config.seed).tasks
        tested = sum(len(task.rows["test"]) * (len(tasks) - task.index) for task in tasks)
        return sum(len(task.rows["train"]) for task in tasks), tested
    train, test, classes = _PUBLISHED_SIZES[data.source]
    used, count = data.classes or classes, 8 if data.tasks == "auto" else data.tasks
    per_class = min(train / classes, data.train_per_class or train), min(test / classes, data.test_per_class or test)
    return used * per_class[0], used * per_class[1] * (count if data.scenario == "domains" else (count + 1) / 2)


def _seconds_per_image(config: Config) -> tuple[float, float]:
    """In a training step, and in a forward pass."""
    device = device_here(config.device)
    model = ContinualModel(config, 1, device)
    model.add_task(Task(0, range(2), {}))
    size, fitting = config.backbone.image_size, images_that_fit(model.backbone, device, 1)
    # A CPU is busy with far fewer images than a GPU: about as many pixels as four at full size.
    count = min(config.train.batch_size, fitting, fitting if device.type != "cpu" else max(1, 4 * 224**2 // size**2))
    images = torch.randn(count, 3, size, size, dtype=model.dtype, device=device)
    batch = Batch(images, torch.arange(count, device=device) % 2, tuple(range(count)))
    parameters = [parameter for parameter in model.method.parameters() if parameter.requires_grad]
    gradient = TrainingStep(model.method.train(), ALONE, count, config.train.drop_patches)
    training = (
        _time(lambda: gradient.compute(Shard(batch, count), parameters).popitem()[1].item()) if parameters else 0.0
    )
    with torch.no_grad():
        forward = _time(lambda: model.method.eval()(batch).features.sum().item())
    return training / count, forward / count


def _time(step: Callable[[], object]) -> float:
    step()
    start = time.perf_counter()
    step()
    step()
    return (time.perf_counter() - start) / 2
