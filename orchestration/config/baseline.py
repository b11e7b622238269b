"""The baseline that training has to beat: the recipe `frozen` on a run's own data and backbone."""

from orchestration.config.catalogue import methods
from orchestration.config.schema import Config


def frozen_counterpart(config: Config) -> Config | None:
    """None if the run is that baseline itself."""
    shared = config.model_dump(include={"seed", "data", "images", "backbone", "train"})
    frozen = Config.model_validate(shared | methods()["frozen"].settings | {"calibration": {"samples": 0}})
    if frozen.identity() == config.model_copy(update={"calibration": frozen.calibration}).identity():
        return None
    return frozen.model_copy(update={"train": frozen.train.model_copy(update={"compile": False})})
