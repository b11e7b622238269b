"""Merges classes, joins models and takes images out. A closed-form classifier is a function of sums, so it is exact."""

import numpy as np
import torch
from torch import Tensor

from cl_core.classifiers.class_sums import added, regrouped, regrouped_rows
from cl_core.data.progress import Report
from cl_core.data.scenario import Scenario, Task
from cl_core.methods.frozen.nearest_mean import NearestMean
from cl_core.methods.graft.method import Graft
from cl_core.training.collectives import Collectives
from cl_core.training.model import ContinualModel
from cl_core.training.sharding import ShardedImages
from cl_core.training.state import part_of
from cl_core.training.work import Work

_BATCH_SIZE = 64


def regroup(model: ContinualModel, rows: Tensor, classes: int) -> None:
    """Give each class the label that is its entry in `rows`, among so many `classes`. Equal entries merge them."""
    assert model.classifier
    model.solve_again(regrouped(model.classifier.state, rows, classes))
    model.calibration.regroup(rows, classes)
    if isinstance(method := model.method, NearestMean | Graft):
        for name, by_class in list(method.named_buffers(recurse=False)):
            setattr(method, name, regrouped_rows(by_class, rows, classes))


def join(model: ContinualModel, other: ContinualModel, rows: Tensor, task: Task) -> None:
    """Add a frozen model, whose classes get the labels in `rows`, to another as one more task."""
    assert model.classifier and other.classifier and isinstance(model.method, NearestMean)
    regroup(model, torch.arange(len(model.method.sums)), task.classes.stop)
    regroup(other, rows, task.classes.stop)
    model.grow(task)
    model.method.sums += other.method.get_buffer("sums")
    model.solve_again(added(model.classifier.state, other.classifier.state))
    model.calibration.join(other.calibration)


def forget(model: ContinualModel, images: Scenario, report: Report) -> None:
    """Take all the scenario's images out of a frozen model, which has learned each under its label there."""
    method = model.method
    assert model.classifier and isinstance(method, NearestMean)
    rows = np.arange(len(images.labels))
    task = Task(0, range(len(method.sums)), {"train": rows})
    work = Work(model, images, task, rows[:0], ShardedImages(model.reader(images), Collectives()), _BATCH_SIZE, report)
    with model.between_steps("forget"):
        method.sums -= method.sums_of_task(work)
    model.solve_again(added(model.classifier.state, part_of(work.classifier_sums, "classifier"), sign=-1))
    model.calibration.subtract(part_of(work.classifier_sums, "calibration"))
