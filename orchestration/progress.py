"""Shows what the workers write into their folders: their lines, and one bar with the time left."""

import time
from contextlib import suppress
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn

from orchestration.launch.interruption import StopRequest
from orchestration.launch.job import Job
from orchestration.storage.record import FAILURE, LIVE, RunState
from orchestration.terminal import Terminal

_SECONDS_BETWEEN_PLAIN_LINES = 30


class ProgressView:
    def __init__(self, terminal: Terminal, jobs: list[Job], stop: StopRequest) -> None:
        self.terminal, self.jobs, self.stop = terminal, jobs, stop
        self._done = [max(0.0, RunState.of(job.folder).task - job.tasks.start) for job in jobs]
        self._lines_shown = [0] * len(jobs)
        self._first_seen: tuple[float, float] | None = None
        self._last_plain_line = time.monotonic()
        self._stop_shown = False
        self._label_width = max(len(job.label) for job in jobs)
        self._bar = Progress(
            BarColumn(),
            TextColumn("{task.description}"),
            console=terminal.console,
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not terminal.console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=1)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.update()
        if not self._bar.disable:
            self._bar.stop()

    def update(self) -> None:
        if self.stop.made_at and not self._stop_shown:
            self._stop_shown = True
            self.terminal.say("Checkpointing at the next step. Press Ctrl-C again to stop without it.")
        with suppress(OSError):  # storage that is briefly away must not end the display
            for position, job in enumerate(self.jobs):
                self._follow(position, job)
        if self._first_seen is None:
            return
        share = sum(self._done) / max(1, sum(len(job.tasks) for job in self.jobs))
        text = f"{share:.0%}{self._time_left(share)}"
        self._bar.update(self._task, completed=share, description=text, refresh=True)
        if self._bar.disable and share < 1 and time.monotonic() - self._last_plain_line > _SECONDS_BETWEEN_PLAIN_LINES:
            self._last_plain_line = time.monotonic()
            self.terminal.say(text)

    def _follow(self, position: int, job: Job) -> None:
        live = job.folder.read_json(LIVE) or {"lines": []}
        for line in live["lines"][self._lines_shown[position] :]:
            self.terminal.say(f"{job.label:{self._label_width}}  {line}" if job.label else line)
        self._lines_shown[position] = len(live["lines"])
        if "tasks_done" in live:
            self._done[position] = max(0.0, live["tasks_done"] - job.tasks.start)
            self._first_seen = self._first_seen or (time.monotonic(), sum(self._done))
        if job.folder.has(FAILURE):
            self._done[position] = len(job.tasks)

    def _time_left(self, share: float) -> str:
        assert self._first_seen
        since, done_then = self._first_seen
        gained, elapsed = sum(self._done) - done_then, time.monotonic() - since
        if gained <= 0 or elapsed < 3:
            return ""
        seconds = elapsed / gained * sum(self._done) * (1 - share) / share
        if seconds < 90:
            return f", about {seconds:.0f} s left"
        return f", about {seconds / 60:.0f} min left" if seconds < 5400 else f", about {seconds / 3600:.1f} h left"
