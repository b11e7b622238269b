"""Trains a single run to its end, and prints its results."""

from typing import Any

from orchestration.config.layers import Layer
from orchestration.config.resolve import resolve
from orchestration.errors import TrainingFailed
from orchestration.launch.training_job import TrainingJob
from orchestration.runs.plans import RunPlan
from orchestration.runs.run import Run, with_tasks_counted
from orchestration.runs.session import JobGroup, Session
from orchestration.storage.record import RunState


def finish_run(session: Session, plan: RunPlan) -> dict[str, Any]:
    config = resolve([Layer(plan.settings)])
    (this,) = with_tasks_counted([Run(session.name, session.root, config)])
    (record,) = session.check([this])
    record.no_ray = session.no_ray
    job = TrainingJob("", this.config.nested(), session.root, session.root)
    session.train([JobGroup("layout", [job], config, 1)], lambda: this.write_record(record))
    state = RunState.of(session.root)
    if state.results:
        _show(session, state.results)
    session.tracker.sync(final=True)
    if not state.results:
        raise TrainingFailed(f"{session.name} failed: {state.failure}")
    return state.results


def _show(session: Session, results: dict[str, Any]) -> None:
    splits = {"test": results} | ({"validation": results["validation"]} if results["validation"] else {})
    if frozen := results.get("frozen_baseline"):
        splits["test, frozen backbone"] = frozen
    figures = {
        "final_accuracy": "final accuracy",
        "average_incremental_accuracy": "average incremental accuracy",
        "forgetting": "forgetting",
    }
    rows = [
        [split, *("undefined" if found[key] is None else f"{found[key]:.2f}" for key in figures)]
        for split, found in splits.items()
    ]
    session.terminal.table(["%", *figures.values()], rows)
    session.terminal.say(f"Results: {session.store.shown(session.name)}/results.json")
    session.say_where_to_look()
