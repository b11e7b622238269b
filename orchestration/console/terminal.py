"""Prints lines, warnings and tables. Text is never interpreted as markup."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Self, TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

from orchestration.console.formats import short_path

_GAP = 3
"""Characters between two columns."""
_quiet = ContextVar("quiet", default=False)
is_quiet = _quiet.get


@contextmanager
def quietly(quiet: bool = True) -> Iterator[None]:
    """Terminals that are opened within print only progress and warnings, since the caller gets the results."""
    token = _quiet.set(quiet)
    try:
        yield
    finally:
        _quiet.reset(token)


class Terminal:
    """Holds its own copy of standard output, which stays the terminal while Ray's output goes to the log."""

    def __init__(self) -> None:
        self._quiet = is_quiet()
        self._warned: set[str] = set()
        self._copy: TextIO | None = None
        if sys.__stdout__ and sys.stdout is sys.__stdout__:
            sys.stdout.flush()
            self._copy = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace")
        self.console = Console(file=self._copy or sys.stdout, markup=False, emoji=False, highlight=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._copy:
            with suppress(BrokenPipeError):  # its reader, such as `head`, has left, and rich has ended the command
                self._copy.close()

    def say(self, text: str = "") -> None:
        if not self._quiet:
            self.progress(text)

    def progress(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.progress(f"warning: {text}")

    def table(self, headings: Sequence[str], rows: Sequence[Sequence[str]], *, figures: bool = True) -> None:
        self._print_table(headings, rows, figures, [None] * len(headings))

    def wide_table(self, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Print a table of figures in as many parts as it takes to break no figure. Each has the first column."""
        if not self.console.is_terminal:
            return self.table(headings, rows)
        widths = [max(map(cell_len, [*text.split(), *(row[at] for row in rows)])) for at, text in enumerate(headings)]
        parts = [[0]]
        for column in range(1, len(headings)):
            if len(parts[-1]) > 1 and sum(widths[at] + _GAP for at in (*parts[-1], column)) > self.console.width:
                parts.append([0])
            parts[-1].append(column)
        for part in parts:
            cells = [[row[at] for at in part] for row in rows]
            self._print_table([headings[at] for at in part], cells, True, [widths[at] for at in part])

    def _print_table(
        self, headings: Sequence[str], rows: Sequence[Sequence[str]], figures: bool, widths: Sequence[int | None]
    ) -> None:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        for position, (heading, width) in enumerate(zip(headings, widths, strict=True)):
            side: JustifyMethod = "right" if figures and position else "left"
            table.add_column(Text(heading), justify=side, overflow="fold", width=width)
        for row in rows:
            table.add_row(*map(Text, row))
        if not self.console.is_terminal:
            self.console.width = 400
        if not self._quiet:
            self.console.print(table)

    @staticmethod
    def path(path: Path) -> str:
        return short_path(path)
