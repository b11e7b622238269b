"""Runs jobs through Ray: Train shards one job over workers, and Tune runs several at once.

Ray's own checkpoints and `Tuner.restore` are not used. A job that is started again finds its place in its folder.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from orchestration.devices import Layout
from orchestration.launch.ray_workarounds import WAITING_TRIAL, file_rendezvous_config
from orchestration.launch.startup_check import fetch_inputs
from orchestration.launch.training_job import TrainingJob
from orchestration.storage.folder import Folder

Crashes = dict[str, str]
"""Why jobs crashed after all their retries, by label."""


def run_with_train(job: TrainingJob, layout: Layout) -> Crashes:
    """Shard one job over a worker group, which serves its whole sequence of tasks."""
    from ray.train import FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchTrainer

    if not job.should_start():
        return {}
    with _scratch(job.root) as storage:
        trainer = TorchTrainer(
            _train_as_worker,
            train_loop_config={"job": job, "layout": layout},
            torch_config=file_rendezvous_config()(
                backend="nccl" if layout.device == "cuda" else "gloo", prepare=partial(fetch_inputs, job.config)
            ),
            scaling_config=ScalingConfig(
                num_workers=layout.workers, use_gpu=layout.device == "cuda", resources_per_worker=layout.resources
            ),
            run_config=RunConfig(**storage, failure_config=FailureConfig(max_failures=job.config["retries"])),
        )
        try:
            trainer.fit()
        except TrainingFailedError as error:
            return {job.label: _last_line(error)}
    return {}


def run_with_tune(jobs: list[TrainingJob], layout: Layout) -> Crashes:
    """Run several jobs, as many at once as the layout has room for."""
    from ray import tune

    by_label = {job.label: job for job in jobs}
    sharded = layout.workers > 1

    def trial(point: dict[str, str]) -> None:
        job = by_label[point["trial"]]
        if sharded:
            if crash := run_with_train(job, layout):
                raise RuntimeError(crash[job.label])
        else:  # a lone worker needs no process group, and its reused actor has PyTorch imported already
            _train_here(job, layout)

    resources = tune.PlacementGroupFactory([WAITING_TRIAL if sharded else layout.resources])
    with _scratch(jobs[0].root) as storage:
        outcomes = tune.Tuner(
            tune.with_resources(trial, resources),
            param_space={"trial": tune.grid_search(list(by_label))},
            tune_config=tune.TuneConfig(
                max_concurrent_trials=layout.at_once, reuse_actors=True, trial_dirname_creator=lambda t: t.trial_id
            ),
            run_config=tune.RunConfig(
                **storage,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=0 if sharded else jobs[0].config["retries"]),
            ),
        ).fit()
        ended = [outcomes[index] for index in range(len(outcomes))]
    return {end.config["trial"]: _last_line(end.error) for end in ended if end.error and end.config}


def _train_as_worker(arguments: dict[str, Any]) -> None:
    from cl_core.training.collectives import Collectives

    _train_here(arguments["job"], arguments["layout"], collectives=Collectives.of_process_group())


def _train_here(job: TrainingJob, layout: Layout, **group: Any) -> None:
    import torch

    from orchestration.launch.worker import run_job

    torch.set_num_threads(layout.threads)
    # Ray has made this worker's GPU the current one.
    device = (
        torch.device("cuda", torch.cuda.current_device()) if layout.device == "cuda" else torch.device(layout.device)
    )
    run_job(job, device, layout, **group)


@contextmanager
def _scratch(root: Folder) -> Iterator[dict[str, Any]]:
    """Where Ray keeps its own state. It must be on storage that all nodes reach, and is never read again."""
    parent, name = root / ".ray", uuid.uuid4().hex
    try:
        yield {"name": name, "storage_path": parent.path, "storage_filesystem": parent.filesystem}
    finally:
        (parent / name).delete_tree()


def _last_line(error: Exception) -> str:
    return str(error).strip().splitlines()[-1]
