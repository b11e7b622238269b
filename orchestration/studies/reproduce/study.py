"""A reproduction: the runs of a paper's table, and ours beside the published figures."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from orchestration.config.layers import Layer
from orchestration.config.resolve import resolve
from orchestration.errors import TrainingFailed
from orchestration.reporting.files import report_files
from orchestration.reporting.page import write_report
from orchestration.storage.record import REPORT_PAGE, RESULTS, RunState, trial_folder
from orchestration.storage.record_types import ListedTrial, ReproductionRecord, current_origin
from orchestration.studies.plans import ReproducePlan
from orchestration.studies.reproduce.cells import comparison
from orchestration.studies.reproduce.papers import find_item
from orchestration.studies.session import Session
from orchestration.studies.study import Round, Study
from orchestration.studies.trial import CheckedTrial, Trial


class Reproduction(Study):
    def __init__(self, session: Session, plan: ReproducePlan) -> None:
        self.session, self.table = session, plan.table
        stored = session.stored(ReproductionRecord)
        self.record = stored or ReproductionRecord.new(**current_origin(), config={}, plan=plan.table)
        self._trials = [
            Trial(name, trial_folder(session.root, name), resolve([Layer(values)]), {})
            for name, values in plan.table.runs().items()
        ]

    def check(self) -> Iterator[Round]:
        yield Round("trials", self.session.check(self._trials))

    def write_records(self, round: Round, due: list[CheckedTrial]) -> None:
        listed = {trial.name: trial for trial in self.record.trials}
        for trial in round.trials:
            trial.write_record()
            values = {"method.name": trial.config.method.name}
            listed.setdefault(trial.name, ListedTrial(name=trial.name, values=values))
        self.record.plan, self.record.trials = self.table, list(listed.values())
        self.record.no_ray = self.session.no_ray
        self.record.write(self.session.root)

    def summarise(self) -> dict[str, Any]:
        session, plan, trials = self.session, self.table, self._trials
        results = {
            cell.name: [found for name in cell.runs if (found := trial_folder(session.root, name).read_json(RESULTS))]
            for cell in plan.cells
        }
        item = find_item(plan.item).select(plan.rows, plan.benchmarks, plan.laptop)
        table = comparison(item, results, plan.changed)
        session.terminal.say(table.title)
        session.terminal.table(table.headings, table.rows)
        session.terminal.say(table.caption)
        session.tracker.sync(final=True)
        if any(results.values()):
            out = session.root / item.name
            write_report(table.title, [trial.folder for trial in trials], out, [table], session.terminal.warn)
            session.tracker.attach(out, report_files(out), item.name)
            session.terminal.say(f"Tables and figures: {session.store.shown(session.name)}/{item.name}/{REPORT_PAGE}")
        if failures := [f"  {t.name}: {RunState.of(t.folder).failure}" for t in trials if not t.folder.has(RESULTS)]:
            raise TrainingFailed("\n".join([f"{len(failures)} of {len(trials)} runs failed:", *failures]))
        return asdict(table)
