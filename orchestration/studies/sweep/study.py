"""A sweep. A grid is one set of points, and a search proposes several, one after another."""

from collections.abc import Iterator

from cl_core.errors import InputError
from orchestration.config.layers import Layer
from orchestration.config.schema import nest
from orchestration.config.yaml_text import to_yaml
from orchestration.errors import TrainingFailed
from orchestration.reporting.sweep_plot import plot_grid, plot_search
from orchestration.storage.record import CONFIG, STOPPED, RunState
from orchestration.storage.record_types import ListedTrial, RunRecord, SweepRecord, current_origin
from orchestration.studies.checks import existing_record
from orchestration.studies.plans import SweepPlan, SweepResult
from orchestration.studies.session import Session
from orchestration.studies.study import Round, Study
from orchestration.studies.sweep.grid import grid_points, grown
from orchestration.studies.sweep.outcome import conclude
from orchestration.studies.sweep.space import propose
from orchestration.studies.sweep.stopping import check_stops, mean_validation_accuracy, stop_weak
from orchestration.studies.trial import CheckedTrial, Point, by_point, trial_at


class Sweep(Study):
    def __init__(self, session: Session, plan: SweepPlan) -> None:
        self.session, self.record, self.search = session, _planned_record(session, plan), plan.search
        self._trials: list[CheckedTrial] = []

    def check(self) -> Iterator[Round]:
        so_far: list[CheckedTrial] = []
        for trials in self._proposals():
            so_far += trials
            after = 0
            for task in self.record.stop_after:
                yield Round(f"trials through task {task}", trials, after, task)
                trials, after = stop_weak(trials, so_far, task), task
            yield Round("trials", trials, after)

    def write_records(self, round: Round, due: list[CheckedTrial]) -> None:
        training = {trial.name for trial in due}
        for trial in self._trials:
            stored = existing_record(trial.folder, RunRecord)
            if trial.name in training or not stored or stored.fingerprints != trial.record.fingerprints:
                trial.write_record()
            if trial.name in training or not stored:
                trial.folder.delete(STOPPED)
        searched = {"seed", *self._trials[0].values}
        common = {key: value for key, value in self._trials[0].config.in_effect().items() if key not in searched}
        listed = {entry.name: entry for entry in self.record.trials}
        self.record.trials = [listed.get(t.name) or ListedTrial(name=t.name, values=t.values) for t in self._trials]
        self.record.config, self.record.no_ray = nest(common), self.session.no_ray
        self.record.write(self.session.root)
        self.session.root.write(CONFIG, to_yaml(self.record.config))

    def summarise(self) -> SweepResult:
        result = conclude(self.session, self._trials, plot_search if self.search else plot_grid)
        self.record.chosen = result.chosen
        self.record.write(self.session.root)
        self.session.tracker.sync(final=True)
        states = {trial.name: RunState.of(trial.folder) for trial in self._trials}
        if failures := [f"  {name}: {state.failure}" for name, state in states.items() if state.name == "failed"]:
            raise TrainingFailed("\n".join([f"{len(failures)} of {len(states)} trials failed:", *failures]))
        return result

    def _proposals(self) -> Iterator[list[CheckedTrial]]:
        if not self.search:
            yield self._checked_trials(grid_points(self.record.grid))
            return
        # All recorded rounds are checked before any of them trains.
        yield from [self._checked_trials(points) for points in self.record.rounds]
        while points := propose(self.search, self._history()):
            self.record.rounds = [*self.record.rounds, points]
            yield self._checked_trials(points)

    def _checked_trials(self, points: list[Point]) -> list[CheckedTrial]:
        seeds, layers = self.record.grid["seed"], [Layer(self.record.settings)]
        planned = [trial_at(point, seed, layers, self.session.root) for point in points for seed in seeds]
        if self.search and not all(trial.config.data.validation for trial in planned):
            raise InputError("A search follows validation accuracy, so data.validation cannot be 0.")
        earlier = self._trials[:1]  # a new round must have the first one's data and backbone
        trials = self.session.check([*earlier, *planned])[len(earlier) :]
        check_stops(self.record.stop_after, trials)
        self._trials += trials
        return trials

    def _history(self) -> list[tuple[Point, float | None]]:
        history = []
        for seeds in by_point(self._trials).values():
            accuracy = mean_validation_accuracy(seeds, int(seeds[0].config.data.tasks))
            # A failure counts as 0, so that the search learns to avoid it.
            history.append((seeds[0].values, None if seeds[0].folder.has(STOPPED) else accuracy or 0.0))
        return history


def _planned_record(session: Session, plan: SweepPlan) -> SweepRecord:
    """A new record, or the stored one with the plan's further values."""
    asked = {"settings": plan.settings, "grid": plan.grid, "search": plan.search, "stop_after": plan.stop_after}
    if (record := session.stored(SweepRecord)) is None:
        return SweepRecord.new(**current_origin(), rounds=[], **asked)
    before, now = (search and search.model_dump(exclude={"points"}) for search in (record.search, plan.search))
    if before != now:
        raise InputError(f"{session.root} has another search. Only its points may change. Use another --name.")
    return record.model_copy(update=asked | {"grid": grown(record.grid, plan.grid, session.root)})
