"""A run as its name, folder and settings, and the tasks that its data gives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from cl_core.data.findings import warnings_about
from cl_core.data.scenario import Scenario, build_scenario
from cl_core.data.sources import READING, open_source
from cl_core.data.table import ImageTable
from cl_core.data.text import printable
from orchestration.config.schema import Config
from orchestration.config.yaml_text import to_yaml
from orchestration.console.progress_bar import ProgressBar
from orchestration.runs.records import RunRecord
from orchestration.storage.folder import Folder
from orchestration.storage.record import CONFIG, read_record


@dataclass(frozen=True)
class Run:
    """A run, or one trial of a sweep."""

    name: str
    folder: Folder
    config: Config

    def write_record(self, record: RunRecord) -> None:
        if precision := (read_record(self.folder) or {}).get("precision"):  # a worker may have added it meanwhile
            record.precision = precision
        record.write(self.folder)
        self.folder.write(CONFIG, to_yaml(record.config))


AnyRun = TypeVar("AnyRun", bound=Run)


class Scenarios:
    """Reads each source once, however many runs share it."""

    def __init__(self, warn: Callable[[str], None] = lambda _: None) -> None:
        self._tables: dict[str, ImageTable] = {}
        self._warn = warn

    def of(self, config: Config) -> Scenario:
        key = config.data.model_dump_json(include=READING)
        if is_new := key not in self._tables:
            with ProgressBar() as bar:
                self._tables[key] = open_source(config.data, bar)
        scenario = build_scenario(self._tables[key], config.data, config.seed)
        for warning in warnings_about(scenario) if is_new else ():
            self._warn(printable(warning))
        return scenario


def with_tasks_counted(runs: list[AnyRun]) -> list[AnyRun]:
    """Replace `data.tasks=auto` by the number that the data gives, so that all that follows can rely on it."""
    scenarios = Scenarios()

    def counted(config: Config) -> Config:
        data = config.data.model_copy(update={"tasks": len(scenarios.of(config).tasks)})
        return config.model_copy(update={"data": data})

    return [replace(run, config=counted(run.config)) if run.config.data.tasks == "auto" else run for run in runs]
