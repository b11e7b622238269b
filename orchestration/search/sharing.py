"""Trains the first task once for all trials whose settings cannot make it differ."""

import hashlib
import json
from typing import Any

from orchestration.launch.job import Job
from orchestration.launch.session import Stage
from orchestration.search.grid import Trial
from orchestration.storage.folder import Folder
from orchestration.storage.record import PROGRESS


def plan_stages(trials: list[Trial], records: list[dict[str, Any]], sweep: Folder) -> list[Stage]:
    openings: dict[str, Job] = {}
    awaited: dict[str, Job] = {}
    jobs, cohorts = [], [1]
    for trial, record in zip(trials, records, strict=True):
        config, opening = trial.config, None
        first = config.identity(through_task=1)
        key = hashlib.sha256(json.dumps([first, record["fingerprints"]["data"]], sort_keys=True).encode()).hexdigest()
        # This is decided by the searched keys and not by today's values, so that values added later can share too.
        if config.data.tasks != 1 and trial.values.keys() & (config.identity().keys() - first.keys()):
            shared = [part for part in trial.name.split(",") if part.partition("=")[0] in _endings(first)]
            folder = sweep / "shared" / key[:16]
            opening = openings.setdefault(key, Job(",".join(["shared", *shared]), config.nested(), folder, sweep, 1))
        job = Job(trial.name, config.nested(), trial.folder, sweep, opening=opening)
        jobs.append(job)
        if not job.is_done():
            cohorts.append(record["started_among"])
            if opening and not trial.folder.has(PROGRESS):
                awaited[key] = opening
    config = trials[0].config
    return [
        Stage("shared first task", list(awaited.values()), config, max(1, len(awaited))),
        Stage("trials", jobs, config, max(cohorts)),
    ]


def _endings(settings: dict[str, Any]) -> set[str]:
    return {key.rpartition(".")[2] for key in settings} | settings.keys()
