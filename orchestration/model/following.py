"""Compares a folder of photos with what a model has learned, and decides whether its adapted backbone still serves."""

import json
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cl_core.data.cache import cache_folder, cache_key, locked, read_entry, write_entry
from cl_core.data.digests import image_digests
from cl_core.data.scenario import Scenario
from cl_core.data.stores import FileStore
from cl_core.data.text import counted, some
from cl_core.errors import InputError
from orchestration.config.schema import Config
from orchestration.model.exported import ExportedModel
from orchestration.model.learned_images import LearnedImages

_MOST_CHANGED = 0.25
"""Once this share of the photos has changed since the backbone was adapted, it is adapted anew."""
_MOST_NAMED = 10


@dataclass(frozen=True)
class Changes:
    """Photos are listed by their paths. That of a removed one is None where this machine never saw it."""

    added: dict[str, list[str]]
    moved: dict[tuple[str, str], list[str]]
    removed: dict[str, list[str | None]]
    new_classes: list[str]
    lost_classes: list[str]
    has_other_tests: bool

    def __bool__(self) -> bool:
        return bool(self.added or self.moved or self.removed or self.has_other_tests)

    @property
    def renamed(self) -> dict[str, str]:
        """The classes that are gone, and whose remaining photos all went to one new class."""
        sources = Counter(old for old, _ in self.moved)
        is_whole = [(old, new) for old, new in self.moved if sources[old] == 1 and old in self.lost_classes]
        return {old: new for old, new in is_whole if new in self.new_classes}

    def counts(self) -> dict[str, int]:
        moved = [files for (old, _), files in self.moved.items() if old not in self.renamed]
        kinds: dict[str, Any] = {"added": self.added.values(), "moved": moved, "removed": self.removed.values()}
        return {kind: sum(map(len, lists)) for kind, lists in kinds.items()}

    def lines(self) -> list[str]:
        def photos(verb: str, place: str, files: list[Any]) -> str:
            named = some(known, _MOST_NAMED) if (known := list(filter(None, files))) else ""
            return f"{verb} {counted(len(files), 'photo')} {place}" + (f": {named}" if named else "")

        renamed = self.renamed
        return [
            *(f"Added the class {name}" for name in self.new_classes if name not in renamed.values()),
            *(f"Renamed the class {old} to {new}" for old, new in renamed.items()),
            *(f"Removed the class {name}" for name in self.lost_classes if name not in renamed),
            *(photos("Added", f"to {name}", files) for name, files in self.added.items()),
            *(photos("Moved", f"from {a} to {b}", files) for (a, b), files in self.moved.items() if a not in renamed),
            *(photos("Removed", f"from {name}", files) for name, files in self.removed.items()),
            *["The test split has changed"] * self.has_other_tests,
        ]


def changes_since(earlier: ExportedModel, scenario: Scenario) -> Changes:
    """A photo is known by its pixels, so a new name or format is no change."""
    learned, rows = earlier.learned_images().in_classes(), scenario.learned_rows()
    name_at, paths = dict(zip(earlier.rows, earlier.class_names, strict=True)), _recalled_paths(learned)
    unmatched: dict[int, list[str]] = defaultdict(list)
    for pixels, _, label in learned.records.tolist():
        unmatched[pixels].append(name_at[label])
    arrived = []
    for pixels, row in zip(learned.identities(scenario.table, rows), rows.tolist(), strict=True):
        if (name := scenario.class_names[scenario.labels[row]]) in unmatched[pixels]:
            unmatched[pixels].remove(name)
        else:
            arrived.append((name, _path(scenario, row), pixels))
    known, present = earlier.class_names, scenario.class_names
    new, lost = [name for name in present if name not in known], [name for name in known if name not in present]
    tests = test_split_digest(scenario)
    changes = Changes({}, {}, {}, new, lost, earlier.description["tasks"][0].get("test_split", tests) != tests)
    for name, path, pixels in sorted(arrived):
        if unmatched[pixels]:
            changes.moved.setdefault((unmatched[pixels].pop(), name), []).append(path)
        else:
            changes.added.setdefault(name, []).append(path)
    for name, pixels in sorted((name, pixels) for pixels, names in unmatched.items() for name in names):
        changes.removed.setdefault(name, []).append(paths.get(str(pixels)))
    return changes


def test_split_digest(scenario: Scenario) -> str | None:
    """Of the user's own test images and their labels, if there are any."""
    if len(scenario.learned_last()):
        return None
    rows = scenario.tasks[0].rows["test"]
    names = [scenario.class_names[label] for label in scenario.labels[rows]]
    return cache_key(sorted(zip(image_digests(scenario.table, rows)[:, 0].tolist(), names, strict=True)))


def changed_settings(earlier: ExportedModel, config: Config, scenario: Scenario) -> list[str]:
    """The keys that would give another model from the same images."""
    before, now = earlier.config().identity(), config.identity()
    changed = [key for key in before.keys() | now.keys() if before.get(key) != now.get(key)]
    ranges, earlier_ranges = scenario.table.pixel_ranges or {}, earlier.pixel_ranges or {}
    changed += ["data.white_level"] * any(
        list(own) != list(earlier_ranges.get(kind, own)) for kind, own in ranges.items()
    )
    deciding = ["data.white_level", *["data.test_share", "data.split_seed"] * before["data.learn_all"]]
    return sorted(key for key in changed if key in deciding or not key.startswith(("data.", "calibration.held_out")))


def why_train_anew(earlier: ExportedModel, config: Config, scenario: Scenario, changes: Changes) -> str | None:
    """None if the earlier model's adapted backbone can be kept."""
    description = earlier.description
    if not (config.method.name == "graft" and description["trains"]):
        return "the model has no backbone that graft adapted"
    if not description["config"]["data"].get("learn_all"):
        return "`perennial train` did not make the model"
    if keys := changed_settings(earlier, config, scenario):
        return f"{keys[0]} has changed"
    if (
        not len(scenario.learned_last())
        and earlier.learned_images().has(scenario, scenario.tasks[0].rows["test"]).any()
    ):
        return "the model has learned photos that are now in the test split"
    updates = description.get("updates", [])
    if any(update.get("steps") for update in updates):
        return "an update has trained the backbone further"
    if any(update.get("removed") for update in updates):
        return "the model no longer knows the photos of its removed classes"
    since = sum(sum(update.get(kind, {}).values()) for update in updates for kind in ("added", "updated", "photos"))
    if (share := (since + sum(changes.counts().values())) / len(scenario.learned_rows())) > _MOST_CHANGED:
        return f"the changes since the backbone was adapted come to {share:.0%} of the photos"
    return None


def remember_paths(scenario: Scenario) -> None:
    """A model holds no file name, so this machine's cache keeps them, to name the photos that are later removed."""
    rows = scenario.learned_rows()
    digests = image_digests(scenario.table, rows)[:, 0].tolist()
    paths = {pixels: _path(scenario, row) for pixels, row in zip(digests, rows.tolist(), strict=True)}
    with suppress(InputError), locked(entry := _entry(sorted(digests))):
        write_entry(entry, json.dumps(paths).encode())


def _recalled_paths(images: LearnedImages) -> dict[str, str]:
    return json.loads(read_entry(_entry(images.records[:, 0].tolist())) or "{}")


def _entry(sorted_digests: list[int]) -> Path:
    return cache_folder() / "photo-names" / cache_key(sorted_digests)


def _path(scenario: Scenario, row: int) -> str:
    """With its folder, unless that is named after its class."""
    if not isinstance(store := scenario.table.images, FileStore):
        return store.where(row)
    *_, folder, name = store.where(row).split("/")
    return name if folder == scenario.class_names[scenario.labels[row]] else f"{folder}/{name}"
