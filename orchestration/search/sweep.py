"""Trains a sweep to its end. A grid is one round of points, and a search is several."""

from collections.abc import Iterator
from functools import partial

from cl_core.errors import InputError
from orchestration.config.layers import Layer
from orchestration.config.schema import nest
from orchestration.config.yaml_text import to_yaml
from orchestration.errors import TrainingFailed
from orchestration.reporting.sweep_plot import plot_grid, plot_search
from orchestration.runs.plans import SweepPlan, SweepResult
from orchestration.runs.records import ListedTrial, RunRecord, SweepRecord, current_origin, existing_record
from orchestration.runs.run import with_tasks_counted
from orchestration.runs.session import Session
from orchestration.search.grid import grid_points, grown
from orchestration.search.outcome import conclude
from orchestration.search.sharing import job_groups
from orchestration.search.space import propose
from orchestration.search.stopping import check_stops, mean_validation_accuracy, stop_weak
from orchestration.search.trial import Point, Trial, by_point, trial_at
from orchestration.storage.folder import Folder
from orchestration.storage.record import CONFIG, STOPPED, RunState


def planned_record(root: Folder, plan: SweepPlan) -> SweepRecord:
    """The record for this plan: a new one, or the stored one with the plan's further values."""
    asked = {"settings": plan.settings, "grid": plan.grid, "search": plan.search, "stop_after": plan.stop_after}
    if (record := existing_record(root, SweepRecord)) is None:
        return SweepRecord.new(**current_origin(), rounds=[], **asked)
    before, now = (search and search.model_dump(exclude={"points"}) for search in (record.search, plan.search))
    if before != now:
        raise InputError(f"{root} has another search. Only its points may change. Use another --name.")
    return record.model_copy(update=asked | {"grid": grown(record.grid, plan.grid, root)})


class Sweep:
    def __init__(self, session: Session, record: SweepRecord) -> None:
        self.session, self.record, self.search = session, record, record.search
        self.layers = [Layer(record.settings)]
        self._trials: list[Trial] = []
        self._records: dict[str, RunRecord] = {}

    def finish(self) -> SweepResult:
        so_far: list[Trial] = []
        for trials in self._rounds():
            so_far += trials
            self._train(trials, rivals=so_far)
        result = conclude(self.session, self._trials, plot_search if self.search else plot_grid)
        self.record.chosen = result.chosen
        self._write_records([])
        self.session.tracker.sync(final=True)
        states = {trial.name: RunState.of(trial.folder) for trial in self._trials}
        if failures := [f"  {name}: {state.failure}" for name, state in states.items() if state.name == "failed"]:
            raise TrainingFailed("\n".join([f"{len(failures)} of {len(states)} trials failed:", *failures]))
        return result

    def _rounds(self) -> Iterator[list[Trial]]:
        if not self.search:
            yield self._checked_trials(grid_points(self.record.grid))
            return
        # All recorded rounds are checked before any of them trains.
        yield from [self._checked_trials(points) for points in self.record.rounds]
        while points := propose(self.search, self._history()):
            self.record.rounds = [*self.record.rounds, points]
            yield self._checked_trials(points)

    def _checked_trials(self, points: list[Point]) -> list[Trial]:
        seeds, root = self.record.grid["seed"], self.session.root
        trials = with_tasks_counted([trial_at(point, seed, self.layers, root) for point in points for seed in seeds])
        check_stops(self.record.stop_after, trials)
        if self.search and not all(trial.config.data.validation for trial in trials):
            raise InputError("A search follows validation accuracy, so data.validation cannot be 0.")
        earlier = self._trials[:1]  # a new round must have the first one's data and backbone
        records = self.session.check([*earlier, *trials])[len(earlier) :]
        self._records |= {trial.name: record for trial, record in zip(trials, records, strict=True)}
        self._trials += trials
        return trials

    def _train(self, trials: list[Trial], rivals: list[Trial]) -> None:
        after = 0
        for through in [*self.record.stop_after, None]:
            if not trials:
                return
            groups = job_groups(trials, self._records, self.session.root, after, through)
            due = [trial for trial, job in zip(trials, groups[-1].jobs, strict=True) if not job.is_done()]
            self.session.train(groups, partial(self._write_records, due))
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
        """Write the trials' records, and then the sweep's, so that it never lists a trial that is missing."""
        for trial in self._trials:
            record, stored = self._records[trial.name], existing_record(trial.folder, RunRecord)
            if trial in due or not stored or stored.fingerprints != record.fingerprints:
                trial.write_record(record)
            if trial in due or not stored:
                trial.folder.delete(STOPPED)
        searched = {"seed", *self._trials[0].values}
        common = {key: value for key, value in self._trials[0].config.in_effect().items() if key not in searched}
        listed = {entry.name: entry for entry in self.record.trials}
        self.record.trials = [listed.get(t.name) or ListedTrial(name=t.name, values=t.values) for t in self._trials]
        self.record.config, self.record.no_ray = nest(common), self.session.no_ray
        self.record.write(self.session.root)
        self.session.root.write(CONFIG, to_yaml(self.record.config))
