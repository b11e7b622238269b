"""Takes a sweep to its end. A grid is one round of points, and a search is several."""

from collections.abc import Iterator
from typing import Any

from cl_core.errors import InputError
from orchestration.admission import check_runs, with_tasks_counted, write_record
from orchestration.config.layers import Layer
from orchestration.config.schema import nest
from orchestration.config.yaml_text import to_yaml
from orchestration.errors import TrainingFailed
from orchestration.launch.session import Session
from orchestration.reporting.sweep_plot import plot_grid, plot_search
from orchestration.search.grid import grid_points
from orchestration.search.outcome import SweepResult, conclude
from orchestration.search.sharing import plan_stages
from orchestration.search.space import Search
from orchestration.search.stopping import by_point, check_stops, mean_validation_accuracy, stop_weak
from orchestration.search.trial import Point, Trial, trial_at
from orchestration.storage.record import CONFIG, RECORD, STOPPED, RunState, read_record


class Sweep:
    """Its record holds `grid` (always with the seeds), `search` with the `rounds` so far, and `stop_after`."""

    def __init__(self, session: Session, record: dict[str, Any], layers: list[Layer]) -> None:
        self.session, self.record, self.layers = session, record, layers
        self.search = Search.model_validate(record["search"]) if record["search"] else None
        self._trials: list[Trial] = []
        self._records: dict[str, Any] = {}

    def finish(self) -> SweepResult:
        so_far: list[Trial] = []
        for trials in self._rounds():
            so_far += trials
            self._train(trials, rivals=so_far)
        result = conclude(self.session, self._trials, plot_search if self.search else plot_grid)
        self.record["chosen"] = result.chosen
        self._write_records([])
        self.session.tracker.sync(final=True)
        states = {trial.name: RunState.of(trial.folder) for trial in self._trials}
        if failures := [f"  {name}: {state.failure}" for name, state in states.items() if state.name == "failed"]:
            raise TrainingFailed("\n".join([f"{len(failures)} of {len(states)} trials failed:", *failures]))
        return result

    def _rounds(self) -> Iterator[list[Trial]]:
        if not self.search:
            yield self._admit(grid_points(self.record["grid"]))
            return
        # All recorded rounds are checked before any of them trains.
        yield from [self._admit(points) for points in self.record["rounds"]]
        while points := self.search.propose(self._history()):
            self.record["rounds"] = [*self.record["rounds"], points]
            yield self._admit(points)

    def _admit(self, points: list[Point]) -> list[Trial]:
        seeds, root = self.record["grid"]["seed"], self.session.root
        trials = with_tasks_counted([trial_at(point, seed, self.layers, root) for point in points for seed in seeds])
        check_stops(self.record["stop_after"], trials)
        if self.search and not all(trial.config.data.validation for trial in trials):
            raise InputError("A search follows validation accuracy, so data.validation cannot be 0.")
        earlier = self._trials[:1]  # a new round must have the first one's data and backbone
        records = check_runs([*earlier, *trials], self.session.terminal.warn)[len(earlier) :]
        self._records |= {trial.name: record for trial, record in zip(trials, records, strict=True)}
        self._trials += trials
        return trials

    def _train(self, trials: list[Trial], rivals: list[Trial]) -> None:
        after = 0
        for through in [*self.record["stop_after"], None]:
            if not trials:
                return
            stages = plan_stages(trials, self._records, self.session.root, after, through)
            due = [trial for trial, job in zip(trials, stages[-1].jobs, strict=True) if not job.is_done()]
            self.session.train(stages, lambda due=due: self._write_records(due))  # type: ignore[misc]
            if through:
                trials, after = stop_weak(trials, rivals, through), through

    def _history(self) -> list[tuple[Point, float | None]]:
        history = []
        for seeds in by_point(self._trials).values():
            accuracy = mean_validation_accuracy(seeds, int(seeds[0].config.data.tasks))
            # A failure counts as 0, so that the search learns to avoid it.
            history.append((seeds[0].values, None if seeds[0].folder.has(STOPPED) else accuracy or 0.0))
        return history

    def _write_records(self, due: list[Trial]) -> None:
        """The trials' come first, so that the sweep's never lists one that is missing."""
        for trial in self._trials:
            record, stored = self._records[trial.name], read_record(trial.folder)
            if trial in due or not stored or stored["fingerprints"] != record["fingerprints"]:
                write_record(trial, record)
            if trial in due or not stored:
                trial.folder.delete(STOPPED)
        searched = {"seed", *self._trials[0].values}
        common = {key: value for key, value in self._trials[0].config.in_effect().items() if key not in searched}
        listed = [{"name": trial.name, "values": trial.values} for trial in self._trials]
        self.record |= {"config": nest(common), "trials": listed, "no_ray": self.session.no_ray}
        self.session.root.write_json(RECORD, self.record)
        self.session.root.write(CONFIG, to_yaml(self.record["config"]))
