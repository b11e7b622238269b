"""A comparison: each recipe's search if it has one, then its runs, and one table."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from cl_core.errors import InputError
from orchestration.config.layers import Layer
from orchestration.config.resolve import resolve
from orchestration.config.yaml_text import to_yaml
from orchestration.console.formats import show_values
from orchestration.errors import TrainingFailed
from orchestration.reporting.files import report_files
from orchestration.reporting.page import write_report
from orchestration.reporting.ranking import Ranking
from orchestration.reporting.trials import PointResults, choose, trial_row
from orchestration.storage.documents import Damaged, damage_in
from orchestration.storage.record import (
    COMPARISON_REPORT,
    CONFIG,
    REPORT_PAGE,
    RESULTS,
    STOPPED,
    RunState,
    trial_folder,
)
from orchestration.storage.record_types import ComparisonRecord, ListedTrial, RunRecord, load_record
from orchestration.storage.study_types import Entry, Values
from orchestration.studies.checks import existing_record
from orchestration.studies.compare.merging import planned_record
from orchestration.studies.plans import ComparePlan
from orchestration.studies.session import Session
from orchestration.studies.study import Round, Study
from orchestration.studies.sweep.grid import VALIDATION_SHARE
from orchestration.studies.sweep.space import propose
from orchestration.studies.trial import CheckedTrial, Point, Trial, folder_name, label


class Comparison(Study):
    """It trains the plan's recipes. If it starts anew, only those do, and the comparison's others stay."""

    def __init__(self, session: Session, plan: ComparePlan) -> None:
        is_lost = session.anew and damage_in(load_record, session.root)
        stored = None if is_lost else existing_record(session.root, ComparisonRecord)
        self.session, self.record, labels = session, planned_record(stored, plan), plan.labels()
        self.entries = [entry for entry in self.record.entries if entry.label in labels]
        others = [trial for trial in self.record.trials if trial.values["recipe"] not in labels]
        self._listed = {trial.name: trial for trial in (others if session.anew else self.record.trials)}
        self._examples: dict[str, RunRecord] = {}
        """A run's record for each recipe."""
        for trial in others:
            with suppress(Damaged):  # the report leaves it out
                if found := existing_record(trial_folder(session.root, trial.name), RunRecord):
                    self._examples[trial.values["recipe"]] = found

    def check(self) -> Iterator[Round]:
        yield from self._search()
        yield Round("runs", self._checked(self._runs()), times_prediction=True)

    def write_records(self, round: Round, due: list[CheckedTrial]) -> None:
        for trial in round.trials:
            trial.write_record()
        self.record.trials, self.record.no_ray = list(self._listed.values()), self.session.no_ray
        self.record.write(self.session.root)
        self.session.root.write(CONFIG, to_yaml(self.record.config))

    def summarise(self) -> dict[str, Any]:
        result = self._report()
        failures = [f"  {t.name}: {RunState.of(t.folder).failure}" for t in self._runs() if not t.folder.has(RESULTS)]
        for entry in (entry for entry in self.entries if entry.search and not entry.chosen):
            reason = RunState.of(self._search_trials(entry)[0].folder).failure
            failures.append(f"  {entry.label}: every point of its search failed, the first because {reason}")
        if failures:
            raise TrainingFailed("\n".join([f"These runs of {self.session.name} failed:", *failures]))
        return result

    def _runs(self) -> list[Trial]:
        ready = [entry for entry in self.entries if not entry.search or entry.chosen]
        return [self._trial(entry, entry.chosen or {}, seed) for entry in ready for seed in entry.seeds]

    def _search(self) -> Iterator[Round]:
        """All recipes' searches side by side, round by round. Then each one's values are chosen."""
        searching = [entry for entry in self.entries if entry.search and not entry.chosen]
        trials = [trial for entry in searching for trial in self._search_trials(entry)]
        while True:
            if trials:
                yield Round("search trials", self._checked(trials))
            grown = [entry for entry in searching if self._propose_round(entry)]
            if not (trials := [trial for entry in grown for trial in self._search_trials(entry)]):
                break
        for entry in searching:
            if best := choose(self._results_by_point(entry)):
                entry.chosen = best.values
                self.session.terminal.say(f"Chosen for {entry.label} on validation data: {show_values(best.values)}")
                for trial in self._search_trials(entry):
                    if not trial.folder.has(RESULTS):  # a value that diverges is an answer, and is not tried again
                        trial.folder.write_json(STOPPED, {"after_task": RunState.of(trial.folder).task})

    def _propose_round(self, entry: Entry) -> bool:
        assert entry.search
        history = [(p.values, p.rows[0]["validation_final_accuracy"] or 0.0) for p in self._results_by_point(entry)]
        if points := propose(entry.search, history):
            entry.rounds = [*entry.rounds, points]
        return bool(points)

    def _results_by_point(self, entry: Entry) -> list[PointResults]:
        points = [point for points in entry.rounds for point in points]
        return [
            PointResults(point, [trial_row(trial.name, {}, RunState.of(trial.folder))])
            for point, trial in zip(points, self._search_trials(entry), strict=True)
        ]

    def _search_trials(self, entry: Entry) -> list[Trial]:
        return [self._trial(entry, p, entry.seeds[0], is_search=True) for points in entry.rounds for p in points]

    def _trial(self, entry: Entry, point: Point, seed: int, is_search: bool = False) -> Trial:
        """The run of a recipe with these values and this seed. The record lists it when it is next written."""
        name = folder_name(",".join([entry.label, *(["search", label(point)] if is_search else []), f"seed={seed}"]))
        settings: Values = entry.settings | point | {"seed": seed}
        config = resolve([Layer(settings)])
        if is_search and not config.data.validation:
            config = resolve([Layer(settings | {"data.validation": VALIDATION_SHARE})])
        values = {"recipe": entry.label, "method.name": config.method.name, "seed": seed, "search": is_search}
        self._listed[name] = ListedTrial(name=name, values=values)
        return Trial(name, trial_folder(self.session.root, name), config, {})

    def _checked(self, planned: list[Trial]) -> list[CheckedTrial]:
        trials = self.session.check(planned)
        for trial in trials:
            trial.record.recipe = recipe = self._listed[trial.name].values["recipe"]
            self._examples[recipe] = trial.record
        self._require_same_inputs()
        return trials

    def _require_same_inputs(self) -> None:
        """Equal settings are not enough: files can change between commands."""
        sharing = [entry.label for entry in self.record.entries if not entry.needs_own_backbone]
        for what, labels in (("data", list(self._examples)), ("backbone", sharing)):
            found = {getattr(r.fingerprints, what): name for name, r in self._examples.items() if name in labels}
            if len(found) > 1:
                first, second = list(found.values())[:2]
                key, contents = ("data.source", "images") if what == "data" else ("backbone.name", "weights")
                raise InputError(
                    f"{first} and {second} must share their {what} to be compared, but {key} gives them different "
                    f"{contents}. Give them the same, or use another --name."
                )

    def _report(self) -> dict[str, Any]:
        session, terminal = self.session, self.session.terminal
        ranking = Ranking(self.record, session.root)
        table = ranking.table()
        terminal.wide_table(table.headings, table.rows)
        terminal.say(table.caption)
        session.tracker.sync(final=True)
        if runs := ranking.runs():
            out = session.root / COMPARISON_REPORT
            write_report(session.name, ranking.folders(), out, ranking.tables(), terminal.warn)
            session.tracker.attach(out, report_files(out), COMPARISON_REPORT)
            terminal.say(f"Tables and figures: {session.store.shown(session.name)}/{COMPARISON_REPORT}/{REPORT_PAGE}")
            session.say_where_to_look()
        chosen = {entry.label: entry.chosen for entry in self.record.entries if entry.chosen}
        return asdict(table) | {"comparison": session.name, "runs": runs, "chosen": chosen}
