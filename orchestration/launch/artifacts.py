"""Writes a run's artifacts: each task's weights and metrics, and at the end its results and its model."""

import json
import timeit
from itertools import accumulate
from statistics import fmean

import safetensors.torch
from torch import Tensor

from cl_core.data.batches import Batch, Request
from cl_core.methods.contract import Replaying
from cl_core.training.sequence import Learner
from cl_core.training.state import Progress
from orchestration.config.schema import Config
from orchestration.model.saving import describe_model, write_model
from orchestration.storage.folder import Folder
from orchestration.storage.generated import write_generated
from orchestration.storage.record import (
    EXPORTED_MODEL,
    FORMAT,
    MODEL,
    PREDICTION_TIME,
    RESULTS,
    TASK_METRICS,
    TASK_WEIGHTS,
    task_folder,
)

_IMAGES_TIMED = 32


def write_task(run: Folder, config: Config, learner: Learner) -> list[str]:
    """Write the artifacts of the task that has just ended. Returns the method's warnings about the tasks to come."""
    progress, model = learner.progress, learner.model
    folder, report = task_folder(run, progress.task), model.report()
    tasks_left, keep = len(learner.scenario.tasks) - progress.task, config.keep_covariances
    folder.write(TASK_WEIGHTS, _serialise(model.weights(compact=True)))
    statistics = report.statistics if keep == "all" or tasks_left < keep else {}
    own = {f"{name}.safetensors": _serialise(tensors) for name, tensors in statistics.items()}
    own |= {
        f"{name}.json": json.dumps(each, indent=1, ensure_ascii=False).encode()
        for name, each in report.documents.items()
    }
    if own:  # with checksums, by which `delete` knows them
        write_generated(folder, own)
    write_task_scores(run, progress, progress.task, report.metrics)
    return report.warnings if tasks_left else []


def write_task_scores(run: Folder, progress: Progress, task: int, own_metrics: dict[str, float]) -> None:
    """Write the accuracies as they stood after a task, with the method's own metrics."""
    folder, by_split = task_folder(run, task), progress.scores(task)
    matrices = {split: scores.accuracy_matrix for split, scores in by_split.items()}
    folder.write_json("accuracy_matrix.json", matrices, indent=None)
    metrics = own_metrics | {"seconds": progress.seconds[task - 1]}
    for split, scores in by_split.items():
        metrics |= {f"{split}/{name}": value for name, value in scores.figures().items() if value is not None}
        row = enumerate(scores.accuracy_matrix[-1], start=1)
        metrics |= {f"{split}_by_task/{number:03d}": value for number, value in row if value is not None}
    folder.write_json(TASK_METRICS, metrics)


def write_results(run: Folder, learner: Learner, precision: str, frozen: Progress | None = None) -> None:
    """Write the final weights, the exported model and, last, the results."""
    scenario, progress, model = learner.scenario, learner.progress, learner.model
    scores = progress.scores()
    results = {
        "format": FORMAT,
        **scores["test"].summary(),
        "validation": scores["validation"].summary() if "validation" in scores else None,
        **({"frozen_baseline": frozen.scores()["test"].summary()} if frozen else {}),
        "tasks": [[scenario.class_names[label] for label in task.labels] for task in scenario.tasks],
        "train_images": [len(task.rows["train"]) for task in scenario.tasks],
        "test_images": progress.sizes["test"],
        "steps": progress.steps,
        "seconds": progress.seconds,
        "new_task_loss": _new_task_loss(learner),
        "trained_parameters": model.trained_parameters if any(progress.steps) else 0,
        "state_bytes": sum(value.nbytes for value in model.state_dict().values()),
        "kept_images": len(model.method.replay().rows) if isinstance(model.method, Replaying) else 0,
        "workers": learner.collectives.size,
        "device": model.device.type,
        "precision": precision,
    }
    write_final_model(run, learner, precision)
    run.write_json(RESULTS, results)


def write_prediction_time(run: Folder, learner: Learner) -> None:
    """Time the final model on a batch of test images: the best of three passes, with no decoding and nothing cached."""
    model, tested = learner.model, [row for task in learner.scenario.tasks for row in task.rows["test"].tolist()]
    (read,) = model.reader(learner.scenario).read([Request(tuple(tested[:_IMAGES_TIMED]))])
    with model.between_steps("prediction"):
        seconds = min(timeit.repeat(lambda: model.scores(Batch(read.images, read.labels)).cpu(), number=1, repeat=3))
    run.write_json(PREDICTION_TIME, {"seconds_per_image": seconds / len(read)})


def write_final_model(run: Folder, learner: Learner, precision: str | None) -> None:
    run.write(MODEL, _serialise(learner.model.weights()))
    write_model(run / EXPORTED_MODEL, learner.model, describe_model(learner, precision))


def _new_task_loss(learner: Learner) -> float | None:
    """How well tasks after the first were fitted: the mean cross-entropy of their last epochs."""
    steps, losses, means = learner.progress.steps, learner.progress.losses.get("cross_entropy", []), []
    for task, taken, end in zip(learner.scenario.tasks, steps, accumulate(steps), strict=True):
        last_epoch = (
            losses[end - taken // learner.schedule(task).spans[-1].epochs.stop : end] if task.index and taken else []
        )
        if last_epoch and None not in last_epoch:
            means.append(fmean(last_epoch))
    return fmean(means) if means else None


def _serialise(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: t.contiguous() for name, t in tensors.items()}, {"format": str(FORMAT)})
