"""Repeats a stored run of an official implementation with our `Learner`, in float64, and compares the two.

All runs share `data/vit` and `data/images.safetensors`: three tasks, since some state first accumulates in the third.
A run's file names its repository, commit and conditions in its metadata. It holds, under our tensors' names:

    start.<task>.*   the weights that were drawn at random. Zeros, copies and all derived starts are left to our code
    draws.<task>.*   what `torch.randn` and `torch.randperm` gave after the task's last step
    after.<task>.*   the state after the task
    scores.<task>    the scores of the test images so far
    losses           each step's loss
"""

from contextlib import ExitStack
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

from cl_core.data.batches import Request
from cl_core.data.scenario import Task, numbered
from cl_core.data.table import TEST, TRAIN, ImageTable
from cl_core.training import sharding
from cl_core.training.experiment import Experiment
from cl_core.training.sequence import Learner
from cl_core.training.state import part_of
from orchestration.config.schema import nest

DATA = Path(__file__).with_name("data")
TASKS = CLASSES_PER_TASK = 3
# No recipe is used, so that tuning one cannot break the comparison.
SETTINGS = {
    "backbone.name": str(DATA / "vit"),
    "backbone.image_size": 8,
    "images.normalize": "none",
    "train.epochs": 4,
    "train.batch_size": 6,
    "train.precision": "float64",
}


def stored(name):
    return load_file(DATA / f"{name}.safetensors")


def learner_with(settings):
    return Learner(Experiment(**nest(SETTINGS | settings)), _scenario())


def assert_repeats(name, learner, tolerance=1e-10):
    """Every loss, weight and score is within `tolerance` of the stored run's."""
    official = stored(name)
    ours = _repeated(learner, official)
    for key, value in ours.items():
        torch.testing.assert_close(value, official[key], rtol=0, atol=tolerance, msg=lambda text, k=key: f"{k}: {text}")


def _repeated(learner, official):
    """Our counterpart of each of the run's outputs, with the losses first."""
    model, outputs, orders = learner.model, {}, stored("images")["order"].numpy()
    add_task, end_task = model.add_task, model.method.end_task

    def add_with_stored_start(task):
        add_task(task)
        state = model.method.state_dict()
        for name, value in part_of(official, f"start.{task.index}").items():
            state[name].copy_(value)

    def end_with_stored_draws(task, work):
        with ExitStack() as patches:
            for function in ("randn", "randperm"):
                if draws := part_of(official, f"draws.{task.index}.{function}"):
                    in_order = [draws[number] for number in sorted(draws, key=int)]
                    patches.enter_context(patch.object(torch, function, side_effect=in_order))
            end_task(task, work)

    def stored_order(_seed, _purpose, task, epoch):
        return SimpleNamespace(permutation=lambda _: orders[task, epoch])

    with (
        patch.object(model, "add_task", add_with_stored_start),
        patch.object(model.method, "end_task", end_with_stored_draws),
        patch.object(sharding, "random_for", stored_order),
    ):
        for task in range(TASKS):
            learner.run(through_task=task + 1)
            state, compared = model.method.state_dict(), part_of(official, f"after.{task}").keys()
            assert {name for name, value in model.method.named_parameters() if value.requires_grad} <= compared
            outputs |= {f"after.{task}.{name}": state[name].clone() for name in compared}
            outputs[f"scores.{task}"] = _test_scores(learner, task + 1)
    losses = [sum(filter(None, parts)) for parts in zip_longest(*learner.progress.losses.values())]
    return {"losses": torch.tensor(losses, dtype=torch.float64)} | outputs


@torch.no_grad()
def _test_scores(learner, tasks):
    rows = np.concatenate([task.rows["test"] for task in learner.scenario.tasks[:tasks]])
    (batch,) = learner.model.reader(learner.scenario).read([Request(tuple(rows.tolist()))])
    return learner.model.scores(batch)


@dataclass(frozen=True)
class _Pixels:
    images: np.ndarray

    def open(self, row):
        return Image.fromarray(self.images[row])

    def where(self, row):
        return f"row {row}"


def _scenario():
    inputs = stored("images")
    images, labels = (torch.cat([inputs[f"train.{of}"], inputs[f"test.{of}"]]).numpy() for of in ("images", "labels"))
    splits = np.where(np.arange(len(labels)) < len(inputs["train.labels"]), TRAIN, TEST)
    classes = list(range(TASKS * CLASSES_PER_TASK))
    names = [str(row) for row in range(len(labels))]
    table = ImageTable(_Pixels(images), names, labels, splits, list(map(str, classes)), fingerprint="parity")

    def task(index):
        own = range(index * CLASSES_PER_TASK, (index + 1) * CLASSES_PER_TASK)
        train, test = (np.flatnonzero(np.isin(labels, own) & (splits == split)) for split in (TRAIN, TEST))
        return Task(index, own, {"train": train, "test": test})

    return numbered(table, classes, [task(index) for index in range(TASKS)])
