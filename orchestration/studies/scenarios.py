"""Reads each data source once, however many trials share it."""

from collections.abc import Callable

from cl_core.data.findings import warnings_about
from cl_core.data.scenario import Scenario, build_scenario
from cl_core.data.sources import READING, open_source
from cl_core.data.table import ImageTable
from cl_core.data.text import printable
from orchestration.config.schema import Config
from orchestration.console.progress_bar import ProgressBar


class Scenarios:
    def __init__(self, warn: Callable[[str], None]) -> None:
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

    def with_tasks_counted(self, config: Config) -> Config:
        """Replace `data.tasks=auto` by the number that the data gives, so that all that follows can rely on it."""
        if config.data.tasks != "auto":
            return config
        data = config.data.model_copy(update={"tasks": len(self.of(config).tasks)})
        return config.model_copy(update={"data": data})
