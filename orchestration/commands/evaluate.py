"""`perennial evaluate`: measure an exported model on labelled images."""

import json as json_format
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cl_core.data.sources import open_for_model, require_source
from cl_core.data.text import counted, printable, some
from orchestration.config.layers import Overrides
from orchestration.config.reading import reading_settings
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.model.class_names import name_warnings
from orchestration.model.integrity import LEARNING, find_model
from orchestration.storage.outputs import AnyPath, replace_file, require_replaceable

if TYPE_CHECKING:
    from orchestration.model.predictor import Predictor

_MOST_SHOWN = 5


def evaluate(
    model: AnyPath,
    data: AnyPath,
    overrides: Overrides = (),
    *,
    against: AnyPath | None = None,
    reject: float | None = None,
    json: AnyPath | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Print and return the model's figures on the test split of `data` or, if it has none, on all its images.

    Images that the model has learned are counted apart. `against` is an earlier model, to show what was gained and lost
    since. `json` is a file for the figures. One with other contents is replaced only with `overwrite`.
    """
    for path in filter(None, [model, against]):
        find_model(path)
    require_source(str(data))
    settings, values = reading_settings(data, overrides, "an evaluation")
    if json:
        require_replaceable(json, b'{\n "accuracy"', "evaluation", "--json", overwrite=overwrite)
    # After those checks, since PyTorch takes seconds.
    from cl_core.data.update import build_evaluation
    from orchestration.model.measuring import answers_of, comparison, figures, on_training_images, rejections
    from orchestration.model.predictor import Predictor

    predictor, earlier = Predictor(model, values), Predictor(against, values) if against else None
    predictor.check(1, reject)
    with Terminal() as terminal:
        with ProgressBar() as bar:
            scenario = build_evaluation(table := open_for_model(settings, predictor.pixel_ranges, bar), settings)
            skipped = [f"skipped {counted(len(table.unreadable), 'unreadable image')}."] if table.unreadable else []
            for warning in [*table.notes, *skipped, *name_warnings(scenario.class_names, predictor.class_names)]:
                terminal.warn(printable(warning))
            answers = answers_of(predictor, scenario, bar)
            unseen, seen = answers.only(~answers.is_learned), answers.only(answers.is_learned)
            result = figures(unseen) | {"training_images": on_training_images(seen)}
            result["training_images"]["complete"] = not (blind_spot := _why_images_may_be_missed(predictor))
            if reject is not None:
                result["reject"] = rejections(unseen, reject, predictor.model.calibration.threshold(reject))
            if earlier:
                result["against"] = comparison(answers, answers_of(earlier, scenario, bar))
        if json:
            replace_file(json, json_format.dumps(result, indent=1).encode(), overwrite=overwrite)
        terminal.say(f"Images used, of {len(table.labels)}: {len(unseen.truth)}")
        if blind_spot:
            terminal.say(f"Training images cannot all be told from others: {blind_spot}.")
        _show_errors(terminal, result)
        _show_unknown(terminal, result)
        if against:
            _show_comparison(terminal, result["against"], Path(against))
        _show_summary(terminal, result, predictor)
    return result


def _why_images_may_be_missed(predictor: "Predictor") -> str | None:
    if not predictor.description.get("knows_all_its_images"):
        return "the model learned some with a release that did not record them"
    return None if predictor.folder.has(LEARNING) else f"the model has no {LEARNING}"


def _show_errors(terminal: Terminal, result: dict[str, Any]) -> None:
    by_class = [
        [name, str(own["images"]), _shown(own["accuracy"]), _shown(own["precision"])]
        for name, own in result["classes"].items()
    ]
    if by_class:
        terminal.table(["class", "images", "accuracy", "precision"], by_class)
    if result["confusions"]:
        pairs = [[row["class"], row["label"], str(row["images"])] for row in result["confusions"]]
        terminal.table(["commonest confusions", "taken for", "images"], pairs[:_MOST_SHOWN])
        errors = [
            [printable(row["path"]), row["class"], row["label"], f"{row['probability']:.3f}"]
            for row in result["worst_errors"]
        ]
        terminal.table(["worst errors", "class", "taken for", "probability"], errors[:_MOST_SHOWN])


def _show_unknown(terminal: Terminal, result: dict[str, Any]) -> None:
    if classes := result["unknown"]["classes"]:
        rows = [[name, str(own["images"]), own["commonest_label"]] for name, own in classes.items()]
        terminal.table(["unknown class", "images", "mostly taken for"], rows)
    if (auroc := result["unknown"]["novelty_auroc"]) is not None:
        terminal.say(f"Novelty tells unknown classes from known ones with an AUROC of {auroc:.3f}.")
    if reject := result.get("reject"):
        terminal.say(
            f"--reject {reject['share']:g} withholds, in percent, {_shown(reject['known_withheld'])} of known classes' "
            f"images and {_shown(reject['unknown_withheld'])} of unknown ones. "
            f"Accuracy on the rest: {_shown(reject['accuracy_of_the_rest'])}"
        )


def _show_comparison(terminal: Terminal, change: dict[str, Any], earlier: Path) -> None:
    changed = {name: own for name, own in change["classes"].items() if own["gained"] or own["lost"]}
    rows = [
        [name, _shown(own["accuracy_before"]), _shown(own["accuracy_now"]), str(own["gained"]), str(own["lost"])]
        for name, own in [*changed.items(), ("all that both know", change)]
    ]
    terminal.table([f"against {earlier}", "before", "now", "images gained", "images lost"], rows)
    for verb in ("added", "removed"):
        if change[verb]:
            terminal.say(f"{verb.title()} since: {some(change[verb], 20)}")


def _show_summary(terminal: Terminal, result: dict[str, Any], predictor: "Predictor") -> None:
    if (seen := result["training_images"])["images"]:
        terminal.say(
            f"Left out of all figures: {counted(seen['images'], 'image')} that the model has learned. "
            f"It labels {seen['accuracy']:.2f}% of those as the data does."
        )
    if not result["images"]:
        reason = "no other image is of a class that it knows" if seen["images"] else "it knows none of these classes"
        terminal.warn(f"the model has no accuracy here: {reason}.")
        return
    note = "" if predictor.calibrated else f" The model is not calibrated: {predictor.why_uncalibrated}."
    terminal.say(f"Expected calibration error: {result['calibration']['expected_calibration_error']:.3f}.{note}")
    terminal.say(f"Accuracy on {counted(result['images'], 'image')} of known classes: {result['accuracy']:.2f}")


def _shown(percent: float | None) -> str:
    return "-" if percent is None else f"{percent:.2f}"
