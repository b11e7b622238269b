"""Shows downloads and other slow work on data, on standard error. What is over within a second is not shown."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_PLAIN_LINES = 15


class DataProgress:
    """A `cl_core.data.progress.Report`: a bar on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        self._bar = Progress(*columns, TimeRemainingColumn(), console=self._console, transient=True)
        self._task: TaskID | None = None
        self._what = ""
        self._due = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._task is not None:
            self._bar.stop()

    def __call__(self, what: str, done: int, total: int | None) -> None:
        if what != self._what:
            self._what, self._due = what, time.monotonic() + _QUIET_SECONDS
        if time.monotonic() < self._due:
            return
        if not self._console.is_terminal:
            self._due = time.monotonic() + _SECONDS_BETWEEN_PLAIN_LINES
            self._console.print(f"{what}: {done / total:.0%}" if total else f"{what}: {done:,}", soft_wrap=True)
            return
        if self._task is None:
            self._bar.start()
            self._task = self._bar.add_task(what)
        self._bar.update(self._task, description=what, completed=done, total=total)
