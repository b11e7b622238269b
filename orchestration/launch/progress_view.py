"""Shows what the workers write into their folders: their lines, and one bar with the time left."""

from contextlib import suppress

from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.launch.training_job import StopRequest, TrainingJob
from orchestration.storage.record import FAILURE, LIVE, RunState


class ProgressView:
    def __init__(self, terminal: Terminal, bar: ProgressBar, jobs: list[TrainingJob], stop: StopRequest) -> None:
        self.terminal, self.jobs, self.stop, self._bar = terminal, jobs, stop, bar
        self._done = [max(0.0, RunState.of(job.folder).task - job.tasks.start) for job in jobs]
        self._lines_shown = [0] * len(jobs)
        self._started = self._stop_shown = False
        self._pass: tuple[str, float, float] | None = None
        self._label_width = max(len(job.label) for job in jobs)

    def update(self) -> None:
        if self.stop.made_at and not self._stop_shown:
            self._stop_shown = True
            self.terminal.progress("Checkpointing at the next step. Press Ctrl-C again to stop without it.")
        with suppress(OSError):  # storage that is briefly away must not end the display
            for position, job in enumerate(self.jobs):
                self._follow(position, job)
        if self._pass:
            self._bar(*self._pass)
        elif self._started:
            self._bar("", sum(self._done), max(1, sum(len(job.tasks) for job in self.jobs)))
        elif self.terminal.console.is_terminal:
            self._bar("starting", 0, None)

    def _follow(self, position: int, job: TrainingJob) -> None:
        live = job.folder.read_json(LIVE) or {"lines": []}
        for line in live["lines"][self._lines_shown[position] :]:
            self.terminal.progress(f"{job.label:{self._label_width}}  {line}" if job.label else line)
        self._lines_shown[position] = len(live["lines"])
        self._pass = live.get("pass")
        if "tasks_done" in live:
            self._done[position] = max(0.0, live["tasks_done"] - job.tasks.start)
            self._started = True
        if job.folder.has(FAILURE):
            self._done[position] = len(job.tasks)
