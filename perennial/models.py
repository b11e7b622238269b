"""Exported models, and the commands that make and use them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import orchestration
from orchestration.cluster.file import ClusterChoice
from orchestration.commands.predict import files_of
from orchestration.config.layers import Overrides, override_layer
from orchestration.console.terminal import quietly
from orchestration.model.integrity import find_model
from orchestration.storage.outputs import AnyPath
from orchestration.storage.store import Location
from perennial.method_classes import MethodNames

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


class ExportOptions(TypedDict, total=False):
    """What every `export` takes."""

    standalone: bool
    """Include the backbone."""
    onnx: bool
    """Also write `model.onnx` and `predict.py`."""
    int8: bool
    """Quantise `model.onnx`, and print what that costs on `data`."""
    data: AnyPath
    with_learning: bool
    """Keep what only updates need, which `standalone` and `onnx` leave out."""


class Model:
    """A model, from `train`, `load` or `export`. An update writes a new folder, and leaves this one as it is."""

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

    @property
    def accuracy(self) -> float | None:
        """In percent, on the photos that `train` held out. None for a model that was made or changed otherwise."""
        return (
            self.description["tasks"][0].get("test_accuracy")
            if self.description["config"]["data"].get("learn_all")
            else None
        )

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

    def learn(
        self,
        data: AnyPath,
        overrides: Overrides = (),
        *,
        out: AnyPath,
        check: AnyPath | None = None,
        margin: float | None = None,
        class_margin: float | None = None,
    ) -> "Model":
        """The model after new classes, more images of known ones, or both."""
        settings = self._overrides | override_layer(overrides).values
        learn(self.path, data, settings, out=out, check=check, margin=margin, class_margin=class_margin)
        return Model(out, self._overrides)

    def rename_classes(self, names: Mapping[str, str], *, out: AnyPath) -> "Model":
        """The model with new names for old ones."""
        return Model(rename_classes(self.path, names, out=out), self._overrides)

    def merge(self, other: AnyPath, *, out: AnyPath) -> "Model":
        """This frozen model joined with another."""
        return Model(merge(self.path, other, out=out), self._overrides)

    def forget(self, data: AnyPath | Iterable[AnyPath], *, out: AnyPath) -> "Model":
        """This frozen model without these images."""
        return Model(forget(self.path, data, out=out), self._overrides)

    def calibrate(self, data: AnyPath, overrides: Overrides = (), *, out: AnyPath) -> "Model":
        """The model, calibrated on these labelled images."""
        settings = self._overrides | override_layer(overrides).values
        return Model(calibrate(self.path, data, settings, out=out), self._overrides)

    def remove_classes(self, classes: str | Iterable[str], *, out: AnyPath) -> "Model":
        """The model without these labels."""
        return Model(remove_classes(self.path, classes, out=out), self._overrides)

    def export(self, folder: AnyPath, **options: Unpack[ExportOptions]) -> "Model":
        """A copy, perhaps with its backbone or with `model.onnx`."""
        return Model(export(self.path, folder, **options, storage=None, cluster="none"), self._overrides)

    @quietly()
    def report(self, data: AnyPath, overrides: Overrides = (), *, out: AnyPath | None = None) -> Path:
        """Write a page on its errors on labelled images, and on the labels that look wrong. Returns the page."""
        settings = self._overrides | override_layer(overrides).values
        return orchestration.report(self.path, data=data, overrides=settings, out=out)

    @cached_property
    def _predictor(self) -> "Predictor":
        return orchestration.load(self.path, self._overrides)


@quietly()
def train(
    data: AnyPath,
    overrides: Overrides = (),
    *,
    out: AnyPath,
    from_model: AnyPath | None = None,
    frozen: bool = False,
    check: AnyPath | None = None,
    margin: float | None = None,
    class_margin: float | None = None,
    storage: Location = None,
    cluster: ClusterChoice = None,
    no_ray: bool = False,
) -> Model:
    """Train a model on all classes of a folder, or bring `from_model` up to date with it.

    With `check`, it raises `CheckFailed` if the new model has fallen beyond a margin on those images.
    """
    named = MethodNames()
    gate: dict[str, Any] = {"check": check, "margin": margin, "class_margin": class_margin}
    settings = named(overrides)
    orchestration.train(
        data,
        settings,
        out=out,
        from_model=from_model,
        frozen=frozen,
        **gate,
        storage=storage,
        cluster=cluster,
        no_ray=no_ray or named.only_here,
    )
    return Model(out)


def load(model: AnyPath, overrides: Overrides = ()) -> Model:
    """Open an exported model. Overrides say how it runs, as `device=cpu` does."""
    return Model(model, overrides)


@quietly()
def export(
    name: AnyPath,
    folder: AnyPath,
    *,
    storage: Location = None,
    cluster: ClusterChoice = None,
    **options: Unpack[ExportOptions],
) -> Model:
    """Copy the model of a run, of a sweep or of `SWEEP/TRIAL` into a new folder."""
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
def learn(
    model: AnyPath,
    data: AnyPath,
    overrides: Overrides = (),
    *,
    out: AnyPath,
    check: AnyPath | None = None,
    margin: float | None = None,
    class_margin: float | None = None,
) -> Model:
    """Update a model from the new images alone, and write it to `out`. `check` is as in `train`."""
    orchestration.learn(model, data, overrides, out=out, check=check, margin=margin, class_margin=class_margin)
    return Model(out)


@quietly()
def remove_classes(model: AnyPath, classes: str | Iterable[str], *, out: AnyPath) -> Model:
    """Write a model that no longer gives these labels to `out`."""
    orchestration.remove_classes(model, classes, out=out)
    return Model(out)


@quietly()
def rename_classes(model: AnyPath, names: Mapping[str, str], *, out: AnyPath) -> Model:
    """Write a model with new names for old ones to `out`. Classes that get the same name are merged."""
    orchestration.rename_classes(model, names, out=out)
    return Model(out)


@quietly()
def merge(first: AnyPath, second: AnyPath, *, out: AnyPath) -> Model:
    """Join two frozen models into the one that all their images would have given."""
    orchestration.merge(first, second, out=out)
    return Model(out)


@quietly()
def forget(model: AnyPath, data: AnyPath | Iterable[AnyPath], *, out: AnyPath) -> Model:
    """Take images out of a frozen model, as if it had never learned them."""
    orchestration.forget(model, data, out=out)
    return Model(out)


@quietly()
def calibrate(model: AnyPath, data: AnyPath, overrides: Overrides = (), *, out: AnyPath) -> Model:
    """Set a model's temperature and the thresholds of `reject` from labelled images that it has not learned."""
    orchestration.calibrate(model, data, overrides, out=out)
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
