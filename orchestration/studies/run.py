"""A single run."""

from collections.abc import Iterator
from typing import Any

from cl_core.metrics import FURTHER_FIGURES
from orchestration.config.layers import Layer
from orchestration.config.resolve import resolve
from orchestration.errors import TrainingFailed
from orchestration.reporting.columns import COLUMNS
from orchestration.storage.record import RunState
from orchestration.studies.plans import RunPlan
from orchestration.studies.session import Session
from orchestration.studies.study import Round, Study
from orchestration.studies.trial import CheckedTrial, Trial


class SingleRun(Study):
    def __init__(self, session: Session, plan: RunPlan) -> None:
        self.session, self.config = session, plan.validated or resolve([Layer(plan.settings)])

    def check(self) -> Iterator[Round]:
        yield Round("layout", self.session.check([Trial("", self.session.root, self.config, {})]))

    def write_records(self, round: Round, due: list[CheckedTrial]) -> None:
        (run,) = round.trials
        run.record.no_ray = self.session.no_ray
        run.write_record()

    def summarise(self) -> dict[str, Any]:
        state = RunState.of(self.session.root)
        if state.results:
            _show(self.session, state.results)
        self.session.tracker.sync(final=True)
        if not state.results:
            raise TrainingFailed(f"{self.session.name} failed: {state.failure}")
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
    figures |= {key: COLUMNS[key].heading for key in FURTHER_FIGURES if key in results}
    rows = [
        [split, *("undefined" if found[key] is None else f"{found[key]:.2f}" for key in figures)]
        for split, found in splits.items()
    ]
    session.terminal.table(["%", *figures.values()], rows)
    session.terminal.say(f"Results: {session.store.shown(session.name)}/results.json")
    session.say_where_to_look()
