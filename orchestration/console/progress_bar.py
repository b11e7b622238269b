"""The progress bar, with the time left. In a log it is a line now and then."""

import time
from typing import Self

import rich.progress
from rich.console import Console

_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 15


class ProgressBar:
    """Call it with what is being done, how much is done, and the total if known, as `cl_core` does.

    By default it writes to standard error, and work that is over within a second is not shown.
    """

    def __init__(self, console: Console | None = None, seconds_between_lines: float | None = None) -> None:
        """With `seconds_between_lines`, a log's first line also waits that long."""
        self._console = console or Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._interval = seconds_between_lines
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("")
        self._what: str | None = None
        self._due = self._started = self._done_at_start = self._done = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def __call__(self, what: str, done: float, total: float | None) -> None:
        now, in_log = time.monotonic(), not self._console.is_terminal
        is_new, self._done = what != self._what or done < self._done, done
        if is_new:
            self._what, self._started, self._done_at_start = what, now, done
            self._due = now + ((in_log and self._interval) or _QUIET_SECONDS)
        if now < self._due:
            return
        amount = f"{done / total:.0%}{self._time_left(done, total, now)}" if total else f"{done:,}"
        text = ": ".join(filter(None, [what, amount if total or done else ""]))
        if not in_log:
            self._bar.update(self._task, description=text, completed=done, total=total)
            self._bar.start()
        elif done != total:
            self._due = now + (self._interval or _SECONDS_BETWEEN_LINES)
            self._console.print(text, markup=False, soft_wrap=True)

    def _time_left(self, done: float, total: float, now: float) -> str:
        gained, elapsed = done - self._done_at_start, now - self._started
        if gained <= 0 or elapsed < 3:
            return ""
        seconds = elapsed / gained * (total - done)
        if seconds < 90:
            return f", about {seconds:.0f} s left"
        return f", about {seconds / 60:.0f} min left" if seconds < 5400 else f", about {seconds / 3600:.1f} h left"
