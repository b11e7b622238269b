"""The types of `record.json`, which says what a run, a sweep, a comparison or a reproduction is."""

import difflib
import uuid
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

from cl_core.errors import InputError
from orchestration.storage import provenance
from orchestration.storage.folder import Folder
from orchestration.storage.record import FORMAT, RECORD, damaged_record, holds_a_run, read_record, trial_folder
from orchestration.storage.store import Store
from orchestration.storage.study_types import Entry, Grid, PaperTable, Search, Stored, Values


class _Record(Stored):
    format: int
    kind: str
    id: str
    git_commit: str | None
    versions: dict[str, str]
    config: dict[str, Any] = Field(default={})
    """The settings as a recipe file holds them. They are not checked here, since a user's method may be elsewhere."""
    no_ray: bool = False
    """Whether the last command had `--no-ray`. Trials do not store it."""

    @classmethod
    def new(cls, **fields: Any) -> Self:
        return cls(format=FORMAT, kind=cls.model_fields["kind"].default, id=uuid.uuid4().hex, **fields)

    def write(self, folder: Folder) -> None:
        folder.write_json(RECORD, self.model_dump(exclude_unset=True))


class Fingerprints(Stored):
    data: str
    backbone: str
    method_code: str | None = None
    """The first release stored another hash instead, as `method`, which cannot be compared with this one."""
    own_code: str | None = None
    """Of a user's method and all of the user's modules that it imports. Perennial's own code is not in it."""


class RunRecord(_Record):
    """Of a run, or of one trial."""

    kind: Literal["run"] = "run"
    started_among: int
    """How many runs first shared the devices with it, itself included."""
    fingerprints: Fingerprints
    backbone_origin: dict[str, str] | None = None
    """The `repository`, `revision` and `file` on Hugging Face that the weights came from."""
    skipped_images: int = 0
    precision: str | None = None
    """What `train.precision` resolved to. The first worker adds it, since only it knows the device."""
    recipe: str | None = None
    """In a comparison, the label of its recipe."""

    def run_folders(self, root: Folder) -> list[Folder]:
        return [root]

    def methods(self) -> list[str]:
        return [self.config["method"]["name"]]


class ListedTrial(Stored):
    name: str
    values: Values


class _RecordWithTrials(_Record):
    trials: list[ListedTrial] = Field(default=[])

    def run_folders(self, root: Folder) -> list[Folder]:
        return [trial_folder(root, trial.name) for trial in self.trials]

    def methods(self) -> list[str]:
        common = self.config.get("method", {}).get("name")
        return sorted({trial.values.get("method.name", common) for trial in self.trials})


class SweepRecord(_RecordWithTrials):
    """Its `config` holds the settings that all trials have in common."""

    kind: Literal["sweep"] = "sweep"
    settings: Values
    grid: Grid
    search: Search | None
    rounds: list[list[Values]]
    """The points that a search has proposed so far."""
    stop_after: list[int]
    chosen: Values | None = None


class ReproductionRecord(_RecordWithTrials):
    kind: Literal["reproduction"] = "reproduction"
    plan: PaperTable
    """The last table that was asked for. `trials` also has the runs of earlier ones."""


class ComparisonRecord(_RecordWithTrials):
    """Its `config` holds the shared settings. A trial's values hold its `recipe`, `seed` and `search`, a flag."""

    kind: Literal["comparison"] = "comparison"
    entries: list[Entry]
    baseline: str
    """The label of the entry that differences are taken from."""
    columns: list[str] | None = None
    """Those of the LaTeX table, if the user has chosen any."""

    def common_seeds(self) -> list[int]:
        return [seed for seed in self.entries[0].seeds if all(seed in entry.seeds for entry in self.entries)]


Record = RunRecord | SweepRecord | ReproductionRecord | ComparisonRecord
_RECORD: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="kind")])
Kind = TypeVar("Kind", RunRecord, SweepRecord, ReproductionRecord, ComparisonRecord)


def current_origin() -> dict[str, Any]:
    """The fields of a new record that say which code made it. Finding them runs git, so a sweep does it once."""
    return {"git_commit": provenance.git_commit(), "versions": provenance.versions()}


def load_record(folder: Folder) -> Record | None:
    try:
        record = None if (stored := read_record(folder)) is None else _RECORD.validate_python(stored)
    except ValidationError:
        raise damaged_record(folder) from None
    if isinstance(record, RunRecord) and not record.config.keys() >= {"seed", "data", "method"}:
        raise damaged_record(folder)
    return record


def named_record(store: Store, name: str) -> Record:
    if record := load_record(store.folder(name)):
        return record
    nearest = difflib.get_close_matches(name, recorded_names(store), n=1)
    hint = f"Did you mean {nearest[0]}?" if nearest else f"`{store.command('status')}` lists them."
    raise InputError(f"{store.root} holds no run or sweep named {name!r}. {hint}")


def recorded_names(store: Store) -> list[str]:
    return [name for name in store.root.names() if holds_a_run(store.root / name)]
