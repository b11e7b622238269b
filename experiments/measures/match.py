"""`cpg` and two one-epoch forms of `cpg-plus` on the laptop benchmark, one after the other in this process."""

from collections.abc import Callable
from typing import Any

from cl_core.data.scenario import load_scenario
from cl_core.training.sequence import Learner
from measures.clock import clock_for
from orchestration.config.resolve import load_config
from orchestration.config.schema import Config
from orchestration.devices import device_here

RUNS = [
    ("cpg", []),
    ("cpg-plus", ["train.epochs=1"]),
    ("cpg-plus", ["train.epochs=1", "train.drop_patches=0.6", "gaussian.follow_drift=false"]),
]


class TimedLearner(Learner):
    """Counts the time of its steps and of its tests."""

    def __init__(self, config: Config) -> None:
        device = device_here(config.device)
        super().__init__(config, load_scenario(config.data, config.seed), device)
        self.seconds, self._now = {"steps": 0.0, "tests": 0.0, "all": 0.0}, clock_for(device)
        self._time(self, "_train", "steps")
        self._time(self._evaluation, "after", "tests")
        self._time(self, "run", "all")

    def _time(self, owner: object, name: str, part: str) -> None:
        work: Callable[..., Any] = getattr(owner, name)

        def timed(*arguments: Any) -> Any:
            start, result = self._now(), work(*arguments)
            self.seconds[part] += self._now() - start
            return result

        setattr(owner, name, timed)


def measure(overrides: list[str], runs: list[tuple[str, list[str]]] = RUNS) -> None:
    """Each run's accuracy and time, against the first's."""
    first = None
    configs = [load_config(f"{method}/cifar100-laptop", [*overrides, *own]) for method, own in runs]
    for (method, own), config in zip(runs, configs, strict=True):
        learner = TimedLearner(config)
        learner.run()
        figures, seconds = learner.progress.scores()["test"].figures(), learner.seconds
        accuracy, steps, learning = figures["final_accuracy"] or 0, seconds["steps"], seconds["all"] - seconds["tests"]
        first = first or (accuracy, steps, learning)
        print(
            f"{' '.join([method, *own])}: accuracy {accuracy:.2f} ({accuracy - first[0]:+.2f}), "
            f"forgetting {figures['forgetting'] or 0:.2f}"
            f"\n  steps {steps:.0f} s ({steps / first[1]:.2f}×)"
            f"\n  with the passes that gather statistics {learning:.0f} s ({learning / first[2]:.2f}×)",
            flush=True,
        )
