"""The one path that a run, a sweep, a comparison and a reproduction all take."""

from typing import assert_never

from orchestration.studies.compare.study import Comparison
from orchestration.studies.deletion import plan_overwriting
from orchestration.studies.plans import ComparePlan, ReproducePlan, Result, RunPlan, SweepPlan, TrainingPlan
from orchestration.studies.reproduce.study import Reproduction
from orchestration.studies.run import SingleRun
from orchestration.studies.session import Session
from orchestration.studies.sharing import job_groups
from orchestration.studies.study import Study
from orchestration.studies.sweep.study import Sweep


def conduct(session: Session, plan: TrainingPlan) -> Result:
    """Check, launch, summarise. Nothing is deleted or recorded until a round has passed all its checks."""
    earlier = plan_overwriting(session.store, session.name, plan) if session.anew else None
    study = _study_of(session, plan)
    for round in study.check():
        if session.anew:
            session.place(job_groups(round, session.root)[-1:])
            session.delete_earlier(earlier, round.trials)
        groups = session.unfinished(job_groups(round, session.root))
        layouts, due = session.place(groups), {job.folder for group in groups for job in group.jobs}
        study.write_records(round, [trial for trial in round.trials if trial.folder in due])
        session.launch(groups, layouts)
    return study.summarise()


def _study_of(session: Session, plan: TrainingPlan) -> Study:
    match plan:
        case RunPlan():
            return SingleRun(session, plan)
        case SweepPlan():
            return Sweep(session, plan)
        case ComparePlan():
            return Comparison(session, plan)
        case ReproducePlan():
            return Reproduction(session, plan)
    assert_never(plan)
