"""Exported models, and the commands that make and use them."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orchestration
from orchestration.cluster.file import ClusterChoice
from orchestration.commands.predict import files_of
from orchestration.config.layers import Overrides, override_layer
from orchestration.console.terminal import quietly
from orchestration.model.integrity import find_model
from orchestration.storage.outputs import AnyPath
from orchestration.storage.store import Location

if TYPE_CHECKING:
    from orchestration.model.images import AnyImage
    from orchestration.model.predictor import Predictor


@dataclass(frozen=True)
class Prediction:
    """A model's answer for one image."""

    label: str | None
    """None where `reject` withholds it."""
    probability: float
    top: list[tuple[str, float]] = field(repr=False)
    """The `top_k` labels with their probabilities, best first. Empty where the label is withheld."""
    novelty: float | None
    """With `reject`: how strange the image is, from 0 to 2."""
    path: Path | None


@dataclass(frozen=True)
class Evaluation:
    """A model's figures on labelled images that it has not learned."""

    accuracy: float | None
    """In percent. None if no image is of a class that the model knows."""
    images: int
    class_accuracy: dict[str, float] = field(repr=False)
    figures: dict[str, Any] = field(repr=False)
    """All that `perennial evaluate --json` writes."""


class Model:
    """An exported model, from `load` or `export`. An update writes a new folder, and leaves this one as it is."""

    path: Path
    class_names: list[str]
    description: dict[str, Any]
    """Its `model.json`."""

    def __init__(self, path: AnyPath, overrides: Overrides = ()) -> None:
        self.description = find_model(path)[1]
        self.path, self.class_names = Path(path).expanduser().absolute(), self.description["class_names"]
        self._overrides = override_layer(overrides).values

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r}, {len(self.class_names)} classes)"

    def predict(
        self, images: "AnyImage | Iterable[AnyImage]", *, top_k: int = 1, reject: float | None = None
    ) -> list[Prediction]:
        """Label files, folders, manifests, encoded bytes, PIL images or uint8 arrays. The weights are loaded once.

        `reject` withholds the label of an image that is stranger than all but this share of known images.
        """
        from orchestration.model.images import listed

        items = [each for item in listed(images) for each in (files_of(item) if _is_path(item) else [item])]
        rows = self._predictor.predict(items, top_k=top_k, reject=reject)
        return _predictions(rows, [item if isinstance(item, Path) else None for item in items])

    def evaluate(
        self, data: AnyPath, overrides: Overrides = (), *, against: AnyPath | None = None, reject: float | None = None
    ) -> Evaluation:
        """Measure it on labelled images, perhaps `against` an earlier model."""
        settings = self._overrides | override_layer(overrides).values
        return evaluate(self.path, data, settings, against=against, reject=reject)

    def learn(self, data: AnyPath, overrides: Overrides = (), *, out: AnyPath) -> "Model":
        """The model after new classes, more images of known ones, or both."""
        learn(self.path, data, self._overrides | override_layer(overrides).values, out=out)
        return Model(out, self._overrides)

    def remove_classes(self, classes: str | Iterable[str], *, out: AnyPath) -> "Model":
        """The model without these labels."""
        return Model(remove_classes(self.path, classes, out=out), self._overrides)

    def export(
        self, folder: AnyPath, *, standalone: bool = False, onnx: bool = False, with_learning: bool = False
    ) -> "Model":
        """A copy, perhaps with its backbone or with `model.onnx`."""
        options = {"standalone": standalone, "onnx": onnx, "with_learning": with_learning}
        return Model(export(self.path, folder, **options, storage=None, cluster="none"), self._overrides)

    @cached_property
    def _predictor(self) -> "Predictor":
        return orchestration.load(self.path, self._overrides)


def load(model: AnyPath, overrides: Overrides = ()) -> Model:
    """Open an exported model. Overrides say how it runs, as `device=cpu` does."""
    return Model(model, overrides)


@quietly()
def export(
    name: AnyPath,
    folder: AnyPath,
    *,
    standalone: bool = False,
    onnx: bool = False,
    with_learning: bool = False,
    storage: Location = None,
    cluster: ClusterChoice = None,
) -> Model:
    """Copy the model of a run, of a sweep or of `SWEEP/TRIAL` into a new folder.

    `standalone` adds the backbone, and `onnx` adds `model.onnx`. Both leave out what only updates need, unless
    `with_learning` is on.
    """
    options = {"standalone": standalone, "onnx": onnx, "with_learning": with_learning}
    return Model(orchestration.export(name, folder, **options, storage=storage, cluster=cluster))


@quietly()
def predict(
    model: AnyPath,
    images: AnyPath | Iterable[AnyPath],
    overrides: Overrides = (),
    *,
    top_k: int = 1,
    reject: float | None = None,
    csv: AnyPath | None = None,
    overwrite: bool = False,
) -> list[Prediction]:
    """Label files, folders and manifests, and perhaps write the labels to a `csv` file."""
    rows = orchestration.predict(model, images, overrides, top_k=top_k, reject=reject, csv=csv, overwrite=overwrite)
    each = min(top_k, len(Model(model).class_names))
    return _predictions(rows, [Path(row["path"]) for row in rows[::each]])


@quietly()
def evaluate(
    model: AnyPath,
    data: AnyPath,
    overrides: Overrides = (),
    *,
    against: AnyPath | None = None,
    reject: float | None = None,
    json: AnyPath | None = None,
    overwrite: bool = False,
) -> Evaluation:
    """Measure a model on the test split of `data` or, if it has none, on all its images."""
    found = orchestration.evaluate(
        model, data, overrides, against=against, reject=reject, json=json, overwrite=overwrite
    )
    by_class = {name: own["accuracy"] for name, own in found["classes"].items()}
    return Evaluation(found["accuracy"], found["images"], by_class, found)


@quietly()
def learn(model: AnyPath, data: AnyPath, overrides: Overrides = (), *, out: AnyPath) -> Model:
    """Update a model from the new images alone, and write it to `out`."""
    orchestration.learn(model, data, overrides, out=out)
    return Model(out)


@quietly()
def remove_classes(model: AnyPath, classes: str | Iterable[str], *, out: AnyPath) -> Model:
    """Write a model that no longer gives these labels to `out`."""
    orchestration.remove_classes(model, classes, out=out)
    return Model(out)


def _is_path(image: Any) -> bool:
    return isinstance(image, str | os.PathLike)


def _predictions(rows: list[dict[str, Any]], paths: Sequence[Path | None]) -> list[Prediction]:
    """Each image has the same number of rows."""
    found, remaining = [], iter(rows)
    for path in paths:
        best, *_ = own = list(islice(remaining, len(rows) // len(paths)))
        top = [(row["label"], row["probability"]) for row in own if row["label"] is not None]
        found.append(Prediction(best["label"], best["probability"], top, best.get("novelty"), path))
    return found
