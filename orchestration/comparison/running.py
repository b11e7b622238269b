"""Trains a comparison's missing runs, after each recipe's search if it has one, and prints its table."""

from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from cl_core.errors import InputError
from orchestration.comparison.merging import planned_record
from orchestration.config.layers import Layer
from orchestration.config.resolve import resolve
from orchestration.config.yaml_text import to_yaml
from orchestration.console.formats import show_values
from orchestration.errors import TrainingFailed
from orchestration.reporting.page import report_files, write_report
from orchestration.reporting.ranking import Ranking
from orchestration.reporting.trials import PointResults, choose, trial_row
from orchestration.runs.deletion import carry_out, plan_deletion
from orchestration.runs.plans import ComparePlan, Entry, Values
from orchestration.runs.records import ComparisonRecord, ListedTrial, RunRecord, existing_record
from orchestration.runs.run import with_tasks_counted
from orchestration.runs.session import Session
from orchestration.search.grid import VALIDATION_SHARE
from orchestration.search.sharing import job_groups
from orchestration.search.space import propose
from orchestration.search.trial import Point, Trial, folder_name, label
from orchestration.storage.documents import Damaged
from orchestration.storage.record import (
    COMPARISON_REPORT,
    CONFIG,
    REPORT_PAGE,
    RESULTS,
    STOPPED,
    RunState,
    trial_folder,
)


def finish_comparison(session: Session, plan: ComparePlan) -> dict[str, Any]:
    """With `overwrite`, the plan's recipes are trained anew, and the comparison's others stay."""
    stored = existing_record(session.root, ComparisonRecord)
    record = planned_record(stored, plan)
    if stored and plan.overwrite:
        record.trials = [trial for trial in stored.trials if trial.values["recipe"] not in plan.labels()]
    inputs = {}
    for trial in (trial for trial in record.trials if trial.values["recipe"] not in plan.labels()):
        with suppress(Damaged):  # the report leaves it out
            if found := existing_record(trial_folder(session.root, trial.name), RunRecord):
                inputs[trial.values["recipe"]] = found
    if stored and plan.overwrite:
        session.rehearse(lambda: _Comparison(session, record.model_copy(deep=True), plan.labels(), inputs).finish())
        if earlier := {entry.label for entry in stored.entries} & set(plan.labels()):
            carry_out(session.store, [plan_deletion(session.store, session.name, earlier)], session.terminal.warn)
        session.terminal.say(f"Deleted any earlier runs of {', '.join(plan.labels())}.")
    return _Comparison(session, record, plan.labels(), inputs).finish()


class _Comparison:
    def __init__(
        self, session: Session, record: ComparisonRecord, labels: list[str], others: dict[str, RunRecord]
    ) -> None:
        """It trains the entries with these `labels`. `others` holds a run's record for each of the rest."""
        self.session, self.record = session, record
        self.entries = [entry for entry in record.entries if entry.label in labels]
        self._examples = dict(others)
        self._listed = {trial.name: trial for trial in record.trials}

    def finish(self) -> dict[str, Any]:
        self._search()
        ready = [entry for entry in self.entries if not entry.search or entry.chosen]
        trials = [self._trial(entry, entry.chosen or {}, seed) for entry in ready for seed in entry.seeds]
        self._train(trials, is_search=False)
        result = self._conclude()
        failures = [f"  {t.name}: {RunState.of(t.folder).failure}" for t in trials if not t.folder.has(RESULTS)]
        for entry in (entry for entry in self.entries if entry not in ready):
            reason = RunState.of(self._search_trials(entry)[0].folder).failure
            failures.append(f"  {entry.label}: every point of its search failed, the first because {reason}")
        if failures:
            raise TrainingFailed("\n".join([f"These runs of {self.session.name} failed:", *failures]))
        return result

    def _search(self) -> None:
        """Train all recipes' searches side by side, round by round, and choose each one's values."""
        searching = [entry for entry in self.entries if entry.search and not entry.chosen]
        trials = [trial for entry in searching for trial in self._search_trials(entry)]
        while True:
            if trials:
                self._train(trials, is_search=True)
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

    def _train(self, trials: list[Trial], is_search: bool) -> None:
        session = self.session
        trials = with_tasks_counted(trials)
        records = dict(zip((t.name for t in trials), session.check(trials), strict=True))
        for name, record in records.items():
            record.recipe = recipe = self._listed[name].values["recipe"]
            self._examples[recipe] = record
        self._require_same_inputs()

        def write_records() -> None:
            for trial in trials:
                trial.write_record(records[trial.name])
            self.record.trials, self.record.no_ray = list(self._listed.values()), session.no_ray
            self.record.write(session.root)
            session.root.write(CONFIG, to_yaml(self.record.config))

        groups = job_groups(trials, records, session.root, 0, None) if trials else []
        if groups:
            jobs = [replace(job, times_prediction=not is_search) for job in groups[-1].jobs]
            groups[-1] = replace(groups[-1], title="search trials" if is_search else "runs", jobs=jobs)
        session.train(groups, write_records)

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

    def _conclude(self) -> dict[str, Any]:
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
        return asdict(table) | {"runs": runs, "chosen": chosen}
