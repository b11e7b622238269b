"""Trains one job, as one of its workers. Ray Train, Ray Tune and `--no-ray` all end up here."""

import sys
from functools import partial

import torch

from cl_core.data.scenario import load_scenario
from cl_core.errors import Diverged, InputError
from cl_core.training.collectives import Collectives
from cl_core.training.memory import memory_explained
from cl_core.training.sequence import ALONE, Learner
from orchestration.config.baseline import frozen_counterpart
from orchestration.config.schema import Config
from orchestration.devices import Layout
from orchestration.launch.recorder import Recorder
from orchestration.launch.training_job import TrainingJob
from orchestration.storage import upgrade
from orchestration.storage.provenance import require_recorded_data
from orchestration.storage.record import read_record, record_failure


def run_job(job: TrainingJob, device: torch.device, layout: Layout, collectives: Collectives = ALONE) -> None:
    if not collectives.compute_once(job.should_start):
        return
    sys.path += [path for path in job.import_paths if path not in sys.path]
    try:
        config = job.validated or Config.model_validate(job.config)
        with memory_explained(config):
            _learn_tasks(job, config, device, layout, collectives)
    except Diverged as error:  # all workers see the same numbers, so all arrive here
        if collectives.rank == 0:
            record_failure(job.folder, f"{error}. The last good checkpoint is kept. A lower train.lr may help.")
    except InputError as error:
        record_failure(job.folder, str(error))
        if collectives.size > 1:
            raise  # the others may be waiting for this worker; Ray's retry then finds the failure and ends


def _learn_tasks(
    job: TrainingJob, config: Config, device: torch.device, layout: Layout, collectives: Collectives
) -> None:
    scenario = load_scenario(config.data, config.seed)
    require_recorded_data(job.folder, config.data.origin, scenario.table.fingerprint)
    sharing = layout.per_gpu if device.type == "cuda" else layout.at_once
    trained_in = (read_record(job.folder) or {}).get("precision")
    trained_in = trained_in or upgrade.unrecorded_precision(read_record(job.root) or {}, device.type)
    learner_for = partial(
        Learner,
        scenario=scenario,
        device=device,
        collectives=collectives,
        spare_cores=layout.spare_cores,
        trained_in=trained_in,
    )
    learner = learner_for(config, runs_at_once=sharing)
    recorder = Recorder(job, config, learner)
    if collectives.rank == 0:
        learner.report = recorder.in_a_pass
    if snapshot := collectives.compute_once(recorder.starting_point):
        learner.restore(snapshot)
        del snapshot
    if not learner.run(recorder, job.through_task):
        return
    frozen = None
    if config.frozen_baseline and not job.label and (baseline := frozen_counterpart(config)):
        frozen = learner_for(baseline, runs_at_once=sharing, report=learner.report, trained_in=learner.model.precision)
        if not frozen.run(recorder.baseline_listener() if collectives.rank == 0 else None):
            return
    learner.learn_test_images()
    if collectives.rank == 0:
        recorder.finish(frozen.progress if frozen else None)
