"""`--no-ray`: jobs run one after another in the calling thread, where a debugger can reach them."""

import traceback
from pathlib import Path

import torch

from cl_core.errors import InputError
from orchestration.config.schema import Config
from orchestration.devices import Layout, plan_layout, this_machine
from orchestration.launch.training_job import TrainingJob
from orchestration.launch.worker import run_job
from orchestration.storage.record import record_failure


class InProcess:
    place = "in this process"

    def __init__(self, log: Path) -> None:
        self.log = log

    def layout(self, config: Config, trials: int, due: int) -> Layout:
        if config.workers not in ("auto", 1):
            raise InputError(f"workers is {config.workers}, but --no-ray runs a single process. Remove one of them.")
        layout = plan_layout([this_machine(config.device)], config.device, 1, 1, config.train.batch_size)
        return Layout("cpu", 1, 1, torch.get_num_threads()) if layout.device == "cpu" else layout

    def check(self, jobs: list[TrainingJob]) -> None:
        pass

    def start(self) -> None:
        pass

    def run(self, jobs: list[TrainingJob], layout: Layout) -> None:
        for job in jobs:
            try:
                run_job(job, torch.device(layout.device), layout)
            except Exception as error:
                with self.log.open("a") as log:
                    traceback.print_exc(file=log)
                record_failure(job.folder, f"{type(error).__name__}: {error} (the traceback is in {self.log})")
                if not job.label:  # a lone run's traceback is what its debugger needs
                    raise
