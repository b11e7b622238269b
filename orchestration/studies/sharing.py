"""Turns trials into jobs. The first task is trained once for all whose settings cannot make it differ."""

import hashlib
import json
from collections import Counter

from orchestration.config.later_settings import later_settings_at_default
from orchestration.config.schema import Config
from orchestration.launch.training_job import JobGroup, TrainingJob
from orchestration.storage.folder import Folder
from orchestration.storage.record import PROGRESS
from orchestration.studies.study import Round
from orchestration.studies.trial import Trial, label


def job_groups(round: Round, root: Folder) -> list[JobGroup]:
    """The jobs of the first tasks that the round's trials await, and then their own."""
    if not (trials := round.trials):
        return []
    awaited: dict[Folder, TrainingJob] = {}
    jobs, cohorts = [], [1]
    keys = [first_task_key(t.config, t.record.fingerprints.data, t.record.fingerprints.backbone) for t in trials]
    users = Counter(keys)
    for trial, key in zip(trials, keys, strict=True):
        shared = _shared_job(trial, key, users[key], root)
        job = TrainingJob(
            trial.name,
            trial.config.nested(),
            trial.folder,
            root,
            after_task=round.after_task or (1 if shared else 0),
            through_task=round.through_task,
            first_task=shared,
            times_prediction=round.times_prediction,
            validated=trial.config,
        )
        jobs.append(job)
        if not job.is_done():
            cohorts.append(min(len(trials), trial.record.started_among))
            if shared and not trial.folder.has(PROGRESS):
                awaited.setdefault(shared.folder, shared)
    config = trials[0].config
    return [
        JobGroup("shared first task", list(awaited.values()), config, max(1, len(awaited))),
        JobGroup(round.title, jobs, config, max(cohorts)),
    ]


def first_task_key(config: Config, data: str, backbone: str) -> str:
    """The name of a shared first task's folder: a hash of its settings, and of its inputs' fingerprints."""
    left_out = later_settings_at_default(config)
    settings = {key: value for key, value in config.identity(through_task=1).items() if key not in left_out}
    return hashlib.sha256(json.dumps([settings, [data, backbone]], sort_keys=True).encode()).hexdigest()[:16]


def _shared_job(trial: Trial, key: str, users: int, sweep: Folder) -> TrainingJob | None:
    """The job that trains this trial's first task, if that is shared.

    A lone trial gets one too if a searched key matters only later, so that values added afterwards can share it.
    """
    config, first = trial.config, trial.config.identity(through_task=1)
    later_only = config.identity().keys() - first.keys()
    if config.data.tasks == 1 or not (users > 1 or trial.values.keys() & later_only):
        return None
    name = label({key: value for key, value in (trial.values | {"seed": config.seed}).items() if key in first})
    name = name if trial.values else trial.name
    return TrainingJob(f"shared,{name}", config.nested(), sweep / "shared" / key, sweep, through_task=1, shared=True)
