"""Everything that decides what an experiment learns."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from cl_core.classifiers.settings import CalibrationSettings, GaussianSettings, ReadoutSettings, RidgeSettings
from cl_core.data.settings import DataSettings, ImageSettings
from cl_core.methods import find_settings
from cl_core.methods.settings import MethodSettings
from cl_core.models.settings import BackboneSettings
from cl_core.settings import Settings
from cl_core.training.settings import TrainSettings


class Experiment(Settings):
    seed: Annotated[int, Field(ge=0, le=2**128)] = 2024
    """Decides the class order, the validation images, initial weights, batch order and augmentation."""
    classifier: Literal["own", "gaussian", "ridge"] = "own"
    """What labels a feature: the method's own classifier, class means with one pooled covariance, or RanPAC's head."""
    data: DataSettings = DataSettings()
    images: ImageSettings = ImageSettings()
    backbone: BackboneSettings = BackboneSettings()
    method: SerializeAsAny[MethodSettings] = Field(default_factory=lambda: find_settings("cpg")(name="cpg"))
    readout: ReadoutSettings = ReadoutSettings()
    gaussian: GaussianSettings = GaussianSettings()
    ridge: RidgeSettings = RidgeSettings()
    calibration: CalibrationSettings = CalibrationSettings()
    train: TrainSettings = TrainSettings()

    @field_validator("method", mode="before")
    @classmethod
    def _settings_of_the_named_method(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        name = values.get("name", "cpg")
        return find_settings(name).model_validate({**values, "name": name})

    @model_validator(mode="after")
    def _can_learn_all(self) -> Self:
        needs = {
            "data.tasks=1": self.data.tasks == 1,
            "data.scenario=classes": self.data.scenario == "classes",
            "data.long_tail=null": not self.data.long_tail,
            "data.shots=null": not self.data.shots,
            "data.validation=0": not self.data.validation,
            "classifier=gaussian or classifier=ridge": self.classifier != "own",
        }
        if self.data.learn_all and (unmet := [need for need, is_met in needs.items() if not is_met]):
            raise ValueError(f"`perennial train` and data.learn_all need {unmet[0]}")
        return self

    def ignored(self) -> dict[str, str]:
        unused = [name for name in ("gaussian", "ridge") if name != self.classifier]
        reasons = {f"{name}.{key}": f"classifier is not {name}" for name in unused for key, _ in getattr(self, name)}
        if self.data.scenario == "stream":
            reasons |= dict.fromkeys(["train.epochs", "train.first_epochs"], "a stream has one pass")
        if self.classifier == "own":
            keys = ["calibration.samples", "calibration.held_out", *(f"readout.{key}" for key, _ in self.readout)]
            return reasons | dict.fromkeys(keys, "classifier is own")
        return reasons | ({"calibration.held_out": "data.test_share does that here"} if self.data.learn_all else {})
