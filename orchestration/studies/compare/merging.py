"""Adds a command's recipes and seeds to a comparison, and refuses what would make it unfair."""

from cl_core.errors import InputError
from orchestration.config.layers import Layer
from orchestration.config.resolve import resolve
from orchestration.config.schema import nest
from orchestration.console.formats import show_value
from orchestration.storage.record_types import ComparisonRecord, current_origin
from orchestration.storage.study_types import Entry, Values
from orchestration.studies.compare.entries import SHARED_KEYS
from orchestration.studies.plans import ComparePlan


def planned_record(stored: ComparisonRecord | None, plan: ComparePlan) -> ComparisonRecord:
    """The stored record with the plan's entries. Each gets the plan's seeds, and those that all earlier ones have."""
    earlier = {entry.label: entry for entry in stored.entries} if stored else {}
    common = stored.common_seeds() if stored else []
    first_seeds = [] if common or plan.seeds else [shared_settings(plan.entries[0])["seed"]]
    entries = dict(earlier)
    for entry in plan.entries:
        before = None if plan.overwrite else earlier.get(entry.label)
        if before and (before.search, before.budget) != (entry.search, entry.budget):
            raise InputError(
                f"{entry.label} was started with another search. Repeat its --budget or --search, or add --overwrite."
            )
        is_fresh = plan.overwrite and plan.seeds and earlier.keys() <= set(plan.labels())
        kept = [] if is_fresh else [*common, *(earlier[entry.label].seeds if entry.label in earlier else ())]
        progress = {"rounds": before.rounds, "chosen": before.chosen} if before else {"rounds": [], "chosen": None}
        seeds = list(dict.fromkeys([*kept, *plan.seeds, *first_seeds]))
        entries[entry.label] = entry.model_copy(update=progress | {"seeds": seeds})
    baseline = plan.baseline or (stored.baseline if stored else plan.entries[0].label)
    if baseline not in entries:
        raise InputError(f"--baseline is {baseline!r}, but the recipes are {', '.join(entries)}. Name one of them.")
    # Earlier entries first, so that a message blames the newcomer.
    _require_fair(sorted(entries.values(), key=lambda entry: entry.label in plan.labels()))
    record = stored.model_copy() if stored else ComparisonRecord.new(**current_origin(), entries=[], baseline=baseline)
    record.entries, record.baseline = list(entries.values()), baseline
    record.columns = plan.columns or record.columns
    record.config = nest({key: value for key, value in shared_settings(plan.entries[0]).items() if key != "seed"})
    return record


def shared_settings(entry: Entry) -> Values:
    """Its seed, data and backbone. They are resolved without the method, whose code may be elsewhere."""
    config = resolve([Layer({key: value for key, value in entry.settings.items() if key.startswith(SHARED_KEYS)})])
    return {key: value for key, value in config.identity().items() if key.startswith(SHARED_KEYS)}


def _require_fair(entries: list[Entry]) -> None:
    for prefix, members in (("data.", entries), ("backbone.", [e for e in entries if not e.needs_own_backbone])):
        settings = [shared_settings(entry) for entry in members]
        for entry, own in zip(members, settings, strict=True):
            first = settings[0]
            differences = [
                f"  {key}: {show_value(first.get(key, 'unused'))} and {show_value(own.get(key, 'unused'))}"
                for key in first | own
                if key.startswith(prefix) and first.get(key) != own.get(key)
            ]
            if differences:
                heading = (
                    f"{members[0].label} and {entry.label} must share their {prefix[:-1]} to be compared. "
                    "Give them one benchmark and the same key=value, or use another --name:"
                )
                raise InputError("\n".join([heading, *differences]))
    if other := next((entry for entry in entries if entry.budget != entries[0].budget), None):
        raise InputError(
            f"{entries[0].label} has a search budget of {entries[0].budget}, and {other.label} would have "
            f"{other.budget}. Give all recipes the same --budget or --search, or use another --name."
        )
