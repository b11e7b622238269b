"""What a run, a sweep, a comparison and a reproduction have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from orchestration.studies.plans import Result
from orchestration.studies.trial import CheckedTrial


@dataclass(frozen=True)
class Round:
    """Trials that may train side by side, and between which tasks."""

    title: str
    trials: list[CheckedTrial]
    after_task: int = 0
    through_task: int | None = None
    times_prediction: bool = False


class Study(ABC):
    @abstractmethod
    def check(self) -> Iterator[Round]:
        """Yield each round once it has passed its checks. It has been trained when the next is asked for."""

    @abstractmethod
    def write_records(self, round: Round, due: list[CheckedTrial]) -> None:
        """Record a round, whose `due` trials are about to train. The study's record never lists a missing trial."""

    @abstractmethod
    def summarise(self) -> Result:
        """Write and print the outcome, and send it to MLflow. Then raise `TrainingFailed` if a trial failed."""
