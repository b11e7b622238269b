"""Trains the missing runs of a table as one resumable job. Its record's `plan` is the last table that was asked for."""

from dataclasses import asdict
from typing import Any

from orchestration.admission import check_runs, existing_record, new_record, with_tasks_counted, write_record
from orchestration.config.layers import Layer
from orchestration.config.resolve import resolve
from orchestration.errors import TrainingFailed
from orchestration.launch.session import Session
from orchestration.reporting.page import PAGE, report_files, write_report
from orchestration.reproduction.papers import find_item
from orchestration.reproduction.plan import comparison
from orchestration.search.sharing import plan_stages
from orchestration.search.trial import Trial
from orchestration.storage.folder import Folder
from orchestration.storage.record import RECORD, RESULTS, RunState, trial_folder


def trials_of(plan: dict[str, Any], root: Folder) -> list[Trial]:
    return [
        Trial(name, trial_folder(root, name), resolve([Layer(cell["settings"] | {"seed": seed})]), {})
        for cell in plan["cells"]
        for name, seed in cell["runs"].items()
    ]


def finish_reproduction(session: Session, plan: dict[str, Any]) -> dict[str, Any]:
    root = session.root
    record = existing_record(root, "reproduction") or new_record("reproduction") | {"config": {}, "trials": []}
    trials = with_tasks_counted(trials_of(plan, root))
    records = dict(zip((t.name for t in trials), check_runs(list(trials), session.terminal.warn), strict=True))
    listed = {trial["name"]: trial for trial in record["trials"]}
    listed |= {t.name: {"name": t.name, "values": {"method.name": t.config.method.name}} for t in trials}

    def write_records() -> None:
        for trial in trials:
            write_record(trial, records[trial.name])
        root.write_json(RECORD, record | {"plan": plan, "trials": list(listed.values()), "no_ray": session.no_ray})

    session.train(plan_stages(trials, records, root, 0, None) if trials else [], write_records)
    results = {
        cell["name"]: [found for name in cell["runs"] if (found := trial_folder(root, name).read_json(RESULTS))]
        for cell in plan["cells"]
    }
    item = find_item(plan["item"]).select(plan["rows"], plan["benchmarks"], plan["laptop"])
    table = comparison(item, results, plan["changed"])
    session.terminal.say(table.title)
    session.terminal.table(table.headings, table.rows)
    session.terminal.say(table.caption)
    session.tracker.sync(final=True)
    if any(results.values()):
        write_report(table.title, [trial.folder for trial in trials], out := root / item.name, [table])
        session.tracker.attach(out, report_files(out), item.name)
        session.terminal.say(f"Tables and figures: {session.store.shown(session.name)}/{item.name}/{PAGE}")
    if failures := [f"  {t.name}: {RunState.of(t.folder).failure}" for t in trials if not t.folder.has(RESULTS)]:
        raise TrainingFailed("\n".join([f"{len(failures)} of {len(trials)} runs failed:", *failures]))
    return asdict(table)
