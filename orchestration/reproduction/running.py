"""Trains the missing runs of a paper's table, and prints ours beside the published figures."""

from dataclasses import asdict
from typing import Any

from orchestration.config.layers import Layer
from orchestration.config.resolve import resolve
from orchestration.errors import TrainingFailed
from orchestration.reporting.page import report_files, write_report
from orchestration.reproduction.cells import comparison
from orchestration.reproduction.papers import find_item
from orchestration.runs.plans import PaperTable
from orchestration.runs.records import ListedTrial, ReproductionRecord, current_origin, existing_record
from orchestration.runs.run import with_tasks_counted
from orchestration.runs.session import Session
from orchestration.search.sharing import job_groups
from orchestration.search.trial import Trial
from orchestration.storage.record import REPORT_PAGE, RESULTS, RunState, trial_folder


def finish_reproduction(session: Session, plan: PaperTable) -> dict[str, Any]:
    root = session.root
    stored = existing_record(root, ReproductionRecord)
    record = stored or ReproductionRecord.new(**current_origin(), config={}, plan=plan)
    trials = with_tasks_counted(
        [Trial(name, trial_folder(root, name), resolve([Layer(values)]), {}) for name, values in plan.runs().items()]
    )
    records = dict(zip((t.name for t in trials), session.check(trials), strict=True))
    listed = {trial.name: trial for trial in record.trials}
    for trial in trials:
        listed.setdefault(trial.name, ListedTrial(name=trial.name, values={"method.name": trial.config.method.name}))
    record.plan, record.trials, record.no_ray = plan, list(listed.values()), session.no_ray

    def write_records() -> None:
        for trial in trials:
            trial.write_record(records[trial.name])
        record.write(root)

    session.train(job_groups(trials, records, root, 0, None) if trials else [], write_records)
    results = {
        cell.name: [found for name in cell.runs if (found := trial_folder(root, name).read_json(RESULTS))]
        for cell in plan.cells
    }
    item = find_item(plan.item).select(plan.rows, plan.benchmarks, plan.laptop)
    table = comparison(item, results, plan.changed)
    session.terminal.say(table.title)
    session.terminal.table(table.headings, table.rows)
    session.terminal.say(table.caption)
    session.tracker.sync(final=True)
    if any(results.values()):
        out = root / item.name
        write_report(table.title, [trial.folder for trial in trials], out, [table], session.terminal.warn)
        session.tracker.attach(out, report_files(out), item.name)
        session.terminal.say(f"Tables and figures: {session.store.shown(session.name)}/{item.name}/{REPORT_PAGE}")
    if failures := [f"  {t.name}: {RunState.of(t.folder).failure}" for t in trials if not t.folder.has(RESULTS)]:
        raise TrainingFailed("\n".join([f"{len(failures)} of {len(trials)} runs failed:", *failures]))
    return asdict(table)
