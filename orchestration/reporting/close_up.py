"""Draws the figures that diagnose one run."""

from collections.abc import Callable

import numpy as np
import safetensors.torch

from cl_core.data.scenario import load_scenario
from cl_core.diagnosis import Diagnosis, cosines, diagnose
from cl_core.errors import InputError
from cl_core.models.loading import backbone_change
from cl_core.training.model import ContinualModel
from orchestration.config.schema import Config
from orchestration.devices import device_here
from orchestration.reporting.drawing import Gallery, heatmap
from orchestration.reporting.groups import Finished
from orchestration.storage.documents import Damaged, Shape, read_document, read_file
from orchestration.storage.provenance import require_recorded_data
from orchestration.storage.record import TASK_WEIGHTS, task_folder

_CLASSES_SHOWN = 16
_SPECTRA = "spectra.json"


class _Spectrum(Shape):
    singular_values: list[list[float]]
    protected_ranks: list[int]


class _Spectra(Shape):
    routers: _Spectrum
    experts: _Spectrum


def draw_close_up(gallery: Gallery, run: Finished, prefix: str, note: Callable[[str], None]) -> None:
    tasks = range(1, len(run.results["tasks"]) + 1)
    matrix = np.array([row + [None] * (len(tasks) - len(row)) for row in run.results["accuracy_matrix"]], float)
    with gallery.figure(f"{prefix}-matrix", "Accuracy matrix", "A column that fades is a task being lost.") as (axes,):
        heatmap(axes, matrix, tasks, tasks, vmin=0, vmax=100)
        for (row, column), value in np.ndenumerate(matrix) if len(tasks) <= 10 else ():
            if not np.isnan(value):
                axes.text(column, row, f"{value:.0f}", ha="center", va="center", color="k" if value > 55 else "w")
        axes.set(xlabel="on task", ylabel="after task")
    try:
        _null_space(gallery, run, prefix, tasks)
    except Damaged as error:
        note(str(error))
    try:
        diagnosis, class_names = _replay(run, tasks)
    except Damaged as error:
        note(str(error))
        return
    except InputError as error:
        note(f"Drift and coefficients of {run.folder.parts[-1]} need its data, backbone and method: {error}")
        return
    _drift(gallery, diagnosis, prefix, tasks)
    if diagnosis.coefficients is not None:
        _coefficients(gallery, diagnosis.coefficients, diagnosis.labels, class_names, prefix)


def _replay(run: Finished, tasks: range) -> tuple[Diagnosis, list[str]]:
    config = Config.model_validate(run.record.config)
    scenario = load_scenario(config.data, config.seed)
    require_recorded_data(run.folder, config.data.origin, scenario.table.fingerprint)
    normalizes = config.images.normalize == "backbone"
    if other := backbone_change(config.backbone, run.record.fingerprints.backbone, normalizes=normalizes):
        raise InputError(f"it was trained on {other}.")
    remedy = "Drift and coefficients are left out until it is restored."
    weights = (safetensors.torch.load(read_file(task_folder(run.folder, t), TASK_WEIGHTS, remedy)) for t in tasks)
    return diagnose(ContinualModel(config, len(tasks), device_here("auto")), scenario, weights), scenario.class_names


def _null_space(gallery: Gallery, run: Finished, prefix: str, tasks: range) -> None:
    folders, remedy = (
        [task_folder(run.folder, task) for task in tasks],
        "The null space is left out until it is restored.",
    )
    if not all(folder.has(_SPECTRA) for folder in folders):
        return
    spectra = [read_document(folder, _SPECTRA, _Spectra, remedy) for folder in folders]
    caption = "The directions in which the next task may still move each block's routers and experts."
    with gallery.figure(f"{prefix}-null-space", "The null space that is left", caption, 2) as panels:
        for axes, part in zip(panels, ("routers", "experts"), strict=True):
            size = len(spectra[0][part]["singular_values"][0])
            free = size - np.array([task[part]["protected_ranks"] for task in spectra])
            heatmap(axes, free, tasks, range(1, free.shape[1] + 1), vmin=min(free.min(), size - 4), vmax=size)
            axes.set(title=f"{part.capitalize()}: free directions of {size}", xlabel="block", ylabel="after task")


def _drift(gallery: Gallery, diagnosis: Diagnosis, prefix: str, tasks: range) -> None:
    if not diagnosis.drift:
        return
    caption = "How far earlier tasks' test images have moved since their own task ended, in percent of their length."
    with gallery.figure(f"{prefix}-drift", "Drift of old images", caption, len(diagnosis.drift)) as panels:
        for axes, name in zip(panels, sorted(diagnosis.drift, reverse=True), strict=True):
            drift = 100 * np.array(diagnosis.drift[name])
            heatmap(
                axes,
                drift,
                tasks[1:],
                range(1, drift.shape[1] + 1),
                vmin=0,
                vmax=max(drift.max(), 0.01),
                cmap="magma_r",
            )
            axes.set(title=f"{name.capitalize()} (%)", xlabel="block", ylabel="after task")


def _coefficients(gallery: Gallery, values: np.ndarray, labels: np.ndarray, names: list[str], prefix: str) -> None:
    blocks, units = range(1, values.shape[1] + 1), range(1, values.shape[2] + 1)
    caption = "The share of test images for which each expert, or unit of the memory, is active."
    with gallery.figure(f"{prefix}-usage", "Expert usage", caption) as (axes,):
        heatmap(axes, (values > 0).mean(0), blocks, units, vmin=0, vmax=1, cmap="Blues")
        axes.set(xlabel="expert or unit", ylabel="block")

    present, middle = np.unique(labels), len(blocks) // 2
    shown = present[:: -(-len(present) // _CLASSES_SHOWN)]
    means, shown_names = np.stack([values[labels == c, middle].mean(0) for c in shown]), [names[c] for c in shown]
    caption = f"Each class's mean coefficients in block {middle + 1}, and the cosines between them."
    with gallery.figure(f"{prefix}-coefficients", "Coefficients by class", caption, 2, 4) as (left, right):
        heatmap(left, means, shown_names, units, vmin=0, cmap="Blues")
        left.set(title="Mean coefficient", xlabel="expert or unit")
        between = cosines(means)
        heatmap(right, between, shown_names, shown_names, vmin=min(0.9, between.min()), vmax=1)
        right.set(title="Similarity between classes")

    first, second = np.triu_indices(len(labels), 1)
    similarity = np.stack([cosines(values[:, block - 1])[first, second] for block in blocks], axis=1)
    same = labels[first] == labels[second]
    caption = "The cosine between two images' coefficients: the median, in a band that holds the middle 80% of pairs."
    with gallery.figure(f"{prefix}-similarity", "Similarity between images, by depth", caption) as (axes,):
        for pairs, label in ((similarity[same], "same class"), (similarity[~same], "different classes")):
            if len(pairs):
                low, median, high = np.quantile(pairs, [0.1, 0.5, 0.9], axis=0)
                (line,) = axes.plot(blocks, median, marker="o", markersize=3.5, label=label)
                axes.fill_between(blocks, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.set(xlabel="block", ylabel="Cosine", xticks=blocks)
