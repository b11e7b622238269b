"""Formats values as text, and tables as Markdown, CSV and LaTeX, in which users' text stays text."""

import csv
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestration.console import latex

Rows = Sequence[Sequence[str]]


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.splitlines()))


def markdown_table(headings: Sequence[str], rows: Rows) -> str:
    lines = ["| " + " | ".join(map(markdown_text, row)) + " |\n" for row in (headings, *rows)]
    return "".join([lines[0], "|---" * len(headings) + "|\n", *lines[1:]])


def csv_table(headings: Sequence[str], rows: Rows) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front. Numbers do not."""

    def inert(cell: str) -> str:
        is_number = re.fullmatch(r"[-+]?[\d.]+( ± [\d.]+)?|-", cell)
        is_formula = re.match(r"'* *[-=+@\t\r]", cell)  # also after apostrophes, so that a reader can drop one
        return f"'{cell}" if is_formula and not is_number else cell

    file = io.StringIO()
    csv.writer(file).writerows([map(inert, row) for row in (headings, *rows)])
    return file.getvalue()


def latex_table(headings: Sequence[str], rows: Rows) -> str:
    return latex.tabular([list(map(latex.text, row)) for row in (headings, *rows)])


def show_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(show_value, value))}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value)


def show_values(values: dict[str, Any]) -> str:
    return " ".join(f"{key}={show_value(value)}" for key, value in values.items())


def count(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'' if number == 1 else 's'}"


def short_path(path: Path) -> str:
    """Relative to the working folder, if it lies within it."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
