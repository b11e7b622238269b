"""Lists the files that Perennial wrote in a run's folder. Nothing else there is ever deleted."""

import re
from collections.abc import Iterable

from orchestration.model import integrity
from orchestration.storage import record as stored
from orchestration.storage.documents import damage_in
from orchestration.storage.folder import Folder
from orchestration.storage.generated import CHECKSUMS, REPORT_LISTING, unchanged

_RUN_FILES = (
    stored.RESULTS,  # first, so that a run that is half deleted does not count as finished
    stored.MODEL,
    stored.PREDICTION_TIME,
    stored.FAILURE,
    stored.STOPPED,
    stored.LIVE,
    stored.PROGRESS,
)
_TASK_FILES = (stored.TASK_METRICS, stored.TASK_WEIGHTS, "accuracy_matrix.json")
_CPG_TASK_FILES = ("spectra.json", "covariances.safetensors")
_MODEL_FILES = (
    integrity.DESCRIPTION,
    integrity.STATE,
    stored.LEARNING_STATE,
    integrity.FLAVORS,
    integrity.CARD,
    integrity.REQUIREMENTS,
    integrity.ENVIRONMENT,
)


def shows_training(folder: Folder) -> bool:
    """Whether it, or one of its trials, holds what only Perennial writes. This vouches for a damaged record."""
    trials = [folder / "trials" / name for name in _names(folder / "trials")]
    return any(
        damage_in(stored.read_progress, run) is None or any(_checkpoints(run)) or _has_our_record(run)
        for run in (folder, *trials)
    )


def run_files(run: Folder) -> list[Folder]:
    """Those of a run, a trial or a shared first task, with the record last."""
    files = [*_existing(run, _RUN_FILES), *_within(run / stored.EXPORTED_MODEL, _MODEL_FILES)]
    tasks = run / "tasks"
    files += _link(tasks)
    for task in (tasks / name for name in _names(tasks) if re.fullmatch(r"\d{3,}", name)):
        files += _link(task) or generated_files(task, [*_TASK_FILES, *_CPG_TASK_FILES])
    files += _link(run / "checkpoints") or _checkpoints(run)
    return [*files, *_existing(run, [stored.STOP, stored.CONFIG, stored.RECORD])]


def shared_task_files(root: Folder) -> list[Folder]:
    shared = root / "shared"
    tasks = [shared / name for name in _names(shared) if re.fullmatch("[0-9a-f]{16}", name)]
    return _link(shared) or [file for task in tasks for file in _link(task) or run_files(task)]


def generated_files(folder: Folder, unlisted: Iterable[str] = ()) -> list[Folder]:
    """The listed files that nobody has edited. `unlisted` names those that may have been written without a list."""
    if link := _link(folder):
        return link
    known = dict.fromkeys(unlisted, True) | unchanged(folder)
    return _existing(folder, [*(name for name, is_ours in known.items() if is_ours), REPORT_LISTING, CHECKSUMS])


def _checkpoints(run: Folder) -> list[Folder]:
    folder = run / "checkpoints"
    return _existing(folder, filter(stored.CHECKPOINT.fullmatch, _names(folder)))


def _has_our_record(run: Folder) -> bool:
    try:
        return run.read_json(stored.RECORD).keys() >= {"format", "kind", "id", "git_commit", "fingerprints"}
    except (ValueError, AttributeError, OSError):
        return False


def _within(folder: Folder, names: Iterable[str]) -> list[Folder]:
    return _link(folder) or _existing(folder, names)


def _link(folder: Folder) -> list[Folder]:
    """A link in the place of one of our folders goes, or a new run would find the old files. It is never followed."""
    return [folder] if folder.is_link else []


def _names(folder: Folder) -> list[str]:
    return [] if folder.is_link else sorted([*folder.modified(), *folder.subfolders()])


def _existing(folder: Folder, names: Iterable[str]) -> list[Folder]:
    present = folder.modified()
    return [folder / name for name in names if name in present]
