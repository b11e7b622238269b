"""The gate of `--check`: a new model may not be much worse than the earlier one, on images that neither learned."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cl_core.data.sources import open_for_model, require_source
from cl_core.data.text import counted, printable, some
from cl_core.data.update import build_evaluation
from cl_core.errors import InputError
from orchestration.config.reading import reading_settings
from orchestration.config.schema import Config
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.errors import CheckFailed
from orchestration.model.class_names import known_as
from orchestration.model.learned_images import LearnedImages
from orchestration.storage.outputs import AnyPath

MARGIN, CLASS_MARGIN = 2.0, 25.0
_FEWEST_LOST = 3
"""One or two images are a large share of a small class, and come and go by chance."""


@dataclass(frozen=True)
class Check:
    """The images, and the points by which the accuracy on all of them, and on one class, may fall."""

    data: AnyPath
    margin: float
    class_margin: float

    @classmethod
    def of(cls, data: AnyPath | None, margin: float | None, class_margin: float | None) -> "Check | None":
        for flag, points in {"--margin": margin, "--class-margin": class_margin}.items():
            if points is not None and data is None:
                raise InputError(f"{flag} needs --check DATA.")
            if points is not None and not 0 <= points <= 100:
                raise InputError(f"{flag} is {points:g}, but it should be from 0 to 100 points of accuracy.")
        if data is None:
            return None
        require_source(str(data))
        return cls(data, MARGIN if margin is None else margin, CLASS_MARGIN if class_margin is None else class_margin)


class Gate:
    """It measures the earlier model at once, so that a check which cannot be made is refused before training."""

    def __init__(
        self, check: Check, earlier: AnyPath, config: Config, classes: list[str], learned: LearnedImages
    ) -> None:
        """`classes` and `learned` are those that the new model will have."""
        from orchestration.model.measuring import answers_of
        from orchestration.model.predictor import Predictor

        self._check, self._device = check, {"device": config.device}
        # Images that come in the same form as the training images are read as those are.
        is_alike = Path(check.data).expanduser().is_dir() == Path(config.data.sources[0]).is_dir()
        reading = config.data.changed("unreadable", *["label_column"] * is_alike)
        settings = reading_settings(
            check.data, {f"data.{key}": getattr(config.data, key) for key in reading}, "--check"
        )[0]
        predictor = Predictor(earlier, self._device)
        with ProgressBar() as bar:
            self._images = build_evaluation(open_for_model(settings, predictor.pixel_ranges, bar), settings)
            self._before = before = answers_of(predictor, self._images, bar)
        stays = np.isin(known_as(before.truth.tolist(), classes), classes)
        is_unseen = ~before.is_learned & ~learned.has(self._images, self._images.tasks[0].rows["test"])
        if not (before.is_known & stays & is_unseen).any():
            raise InputError(
                f"--check {check.data} has no image that neither model has learned, of a class that both know. "
                "Name images that were kept apart."
            )

    def judge(self, model: AnyPath, terminal: Terminal) -> None:
        """Name the classes that fell. Raises `CheckFailed` if the fall is beyond a margin."""
        from orchestration.model.measuring import answers_of, comparison
        from orchestration.model.predictor import Predictor

        with ProgressBar() as bar:
            change = comparison(answers_of(Predictor(model, self._device), self._images, bar), self._before)
        check, falling = self._check, sorted(change["classes"].items(), key=lambda item: -_fall(item[1]))
        fell = {printable(name): own for name, own in falling if _fall(own) > 0}
        if fell:
            cells = [[name, *_figures(own), str(own["images"])] for name, own in fell.items()]
            terminal.table(["classes that fell", "before", "now", "images"], cells)
        if change["removed"]:
            terminal.warn(
                printable(f"the new model no longer knows {some(change['removed'])}, so they were not checked.")
            )
        before, now = _figures(change)
        summary = f"On {counted(change['images'], 'image')} of {check.data}, accuracy went from {before} to {now}"
        beyond = [
            name
            for name, own in fell.items()
            if _fall(own) > check.class_margin and own["lost"] - own["gained"] >= min(_FEWEST_LOST, own["images"])
            if own["images"] > 1
        ]
        faults = [f"it fell by more than {check.margin:g} points"] * (_fall(change) > check.margin)
        faults += [f"{some(beyond, 20)} fell by more than {check.class_margin:g} points"] * bool(beyond)
        if faults:
            others = f" The classes that fell: {some(list(fell), 20)}." if len(fell) > len(beyond) else ""
            raise CheckFailed(
                f"The check failed. {summary}: {', and '.join(faults)}.{others} {model} was written, and "
                f"`perennial evaluate --against` shows the images."
            )
        terminal.say(
            f"The check passed. {summary}. The margins are {check.margin:g} points, and {check.class_margin:g} a class."
        )


def _fall(change: dict[str, Any]) -> float:
    return 100 * (change["lost"] - change["gained"]) / change["images"]


def _figures(change: dict[str, Any]) -> list[str]:
    return [f"{change[key]:.2f}" for key in ("accuracy_before", "accuracy_now")]
