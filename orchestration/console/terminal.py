"""Prints lines, warnings and tables. Text is never interpreted as markup."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self, TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestration.console.formats import short_path


class Terminal:
    """Holds its own copy of standard output, which stays the terminal while Ray's output goes to the log."""

    def __init__(self) -> None:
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
            self._copy.close()

    def say(self, text: str = "") -> None:
        self.console.print(text, soft_wrap=True)

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.say(f"warning: {text}")

    def table(self, headings: Sequence[str], rows: Sequence[Sequence[str]], *, figures: bool = True) -> None:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        for position, heading in enumerate(headings):
            table.add_column(Text(heading), justify="right" if figures and position else "left", overflow="fold")
        for row in rows:
            table.add_row(*map(Text, row))
        if not self.console.is_terminal:
            self.console.width = 400
        self.console.print(table)

    @staticmethod
    def path(path: Path) -> str:
        return short_path(path)
