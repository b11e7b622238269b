"""Writes a model's report: a self-contained page with pictures, and its lists in full as CSV."""

import io
from functools import cache
from typing import Any

from cl_core.classifiers.cross_validation import FOLDS
from cl_core.data.text import counted, natural_order
from orchestration.console.formats import csv_table
from orchestration.model.measuring import figures
from orchestration.reporting.confusion import confusion_of
from orchestration.reporting.examination import Examination, disagreements
from orchestration.reporting.files import CLASSES, CONFUSIONS, SUSPECTS, rendered
from orchestration.reporting.scoring import MODEL, Scored
from orchestration.storage.record import REPORT_PAGE

_MOST_SUSPECTS, _MOST_ERRORS = 42, 21
_THUMBNAIL = (224, 224)


def model_report(title: str, examination: Examination, notes: list[str]) -> dict[str, bytes]:
    """The files by name."""

    @cache
    def thumbnail(row: int) -> bytes:
        image = examination.table.images.open(row)
        image.thumbnail(_THUMBNAIL)
        image.save(file := io.BytesIO(), "JPEG", quality=75)
        return file.getvalue()

    sections, suspects = [_section(scored) for scored in examination.measured], examination.suspects()
    page = rendered(
        "model_page.html",
        title=title,
        notes=notes,
        sections=sections,
        suspects=suspects[:_MOST_SUSPECTS],
        suspect_count=len(suspects),
        checked={scored.source: len(scored.rows) for scored in examination.checked},
        folds=FOLDS,
        thumbnail=thumbnail,
    )
    of_suspects = [
        [each.path, each.label, each.preferred, f"{each.probability:.6f}", f"{each.label_probability:.6f}", each.source]
        for each in suspects
    ]
    of_classes = [[*row, section["source"]] for section in sections for row in section["classes"]]
    of_pairs = [
        [*pair, str(images), section["source"]]
        for section in sections
        for pair, images in section["confusion"].pairs.most_common()
    ]
    tables = {
        SUSPECTS: csv_table(["path", "label", "suggested", "probability", "label_probability", "scores"], of_suspects),
        CLASSES: csv_table(["class", "images", "accuracy", "precision", "commonest_error", "scores"], of_classes),
        CONFUSIONS: csv_table(["class", "taken_for", "images", "scores"], of_pairs),
    }
    return {name: text.encode(errors="surrogateescape") for name, text in tables.items()} | {REPORT_PAGE: page}


def headline(scored: Scored) -> str:
    accuracy, images = 100 * scored.answers.is_right.mean(), counted(len(scored.rows), "image")
    if scored.source == MODEL:
        return f"The model's accuracy on {images}: {accuracy:.2f}%"
    return f"Cross-validated accuracy on {images}: {accuracy:.2f}%"


def _section(scored: Scored) -> dict[str, Any]:
    confusion, by_class = confusion_of(scored.answers), figures(scored.answers)["classes"]
    rivals = {name: other for (name, other), _ in reversed(confusion.pairs.most_common()) if other != name}
    classes = [
        [name, str(own["images"]), _percent(own["accuracy"]), _percent(own["precision"]), rivals.get(name, "")]
        for name, own in sorted(by_class.items(), key=lambda item: (item[1]["accuracy"], natural_order(item[0])))
    ]
    errors = sorted(disagreements(scored), key=lambda each: -each.probability)
    return {
        "source": scored.source,
        "headline": headline(scored),
        "confusion": confusion,
        "classes": classes,
        "errors": errors[:_MOST_ERRORS],
        "error_count": len(errors),
    }


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
