"""Decides which classes and domains arrive in which task."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cl_core.data.indexing.labels import stray_name
from cl_core.data.settings import DataSettings
from cl_core.data.table import SPARE, TEST, Column, ImageTable
from cl_core.data.text import composed, counted, some
from cl_core.errors import InputError

_USUAL_TASKS = 5
_PILOT_SEED = 1993


@dataclass(frozen=True)
class Arrival:
    """One task's classes or domains, as the table numbers them."""

    members: list[int]
    name: str | None = None
    part: int | None = None
    """Where classes recur, the entry of `parts_of` whose images it gets."""


def parts_of(table: ImageTable, settings: DataSettings) -> Column | None:
    """What divides a class's images among tasks: their domains, or the listed tasks or sources in which it recurs."""
    if settings.scenario == "domains":
        return domain_column(table, settings)
    column = table.tasks or table.sources
    if not column or settings.tasks == 1 or settings.task_classes or settings.task_sizes:
        return None
    # A lone test image in another task of a manifest is a slip, which `class_arrivals` refuses.
    pairs = _pairs(table, column, without=(SPARE, TEST) if table.tasks else (SPARE,))
    if len(pairs) == len({label for label, _ in pairs}):
        return None
    if table.tasks and (stray := stray_name(column.names)):  # one wrong cell would become a task
        raise InputError(
            f"{settings.origin} puts a class in several tasks, and the task {stray!r} is unlike the others. "
            "Correct its rows, or number all tasks."
        )
    return column


def _classes_by_part(table: ImageTable, column: Column, order: list[int]) -> list[list[int]]:
    """For each entry of the column, the classes of `order` that it has images of."""
    pairs = _pairs(table, column)
    return [[label for label in order if (label, part) in pairs] for part in range(len(column.names))]


def _pairs(table: ImageTable, column: Column, without: Sequence[int] = (SPARE,)) -> set[tuple[int, int]]:
    """Of classes and the column's entries. Images of the splits `without` count only for a class with no others."""
    used = ~np.isin(table.splits, without)
    used |= ~np.isin(table.labels, table.labels[used])
    return set(zip(table.labels[used].tolist(), column.codes[used].tolist(), strict=True))


def class_order(table: ImageTable, settings: DataSettings, seed: int) -> list[int]:
    order, own_seed = np.arange(len(table.class_names)), settings.class_order_seed
    if settings.class_order == "shuffled":
        np.random.Generator(np.random.PCG64(seed if own_seed is None else own_seed)).shuffle(order)
    elif settings.class_order == "pilot":  # NumPy's legacy generator, whose stream is frozen
        np.random.RandomState(_PILOT_SEED if own_seed is None else own_seed).shuffle(order)
    orders = _classes_by_part(table, table.sources, order.tolist()) if table.sources else [order.tolist()]
    for source, own in zip(settings.sources, orders, strict=True):
        if settings.classes and settings.classes > len(own):
            raise InputError(
                f"data.classes is {settings.classes}, but {source} has only {counted(len(own), 'class')}. "
                f"Use {len(own)} or fewer."
            )
    return list(dict.fromkeys(label for own in orders for label in own[: settings.classes]))


def class_arrivals(table: ImageTable, settings: DataSettings, seed: int) -> list[Arrival]:
    if settings.task_classes:
        return [Arrival(_find(names, table.class_names, "task_classes", settings)) for names in settings.task_classes]
    order, divided = class_order(table, settings, seed), settings.tasks != 1 and not settings.task_sizes
    if table.sources and divided:
        return _by_source(table, table.sources, order, settings)
    if table.tasks and divided:
        arrivals = _as_listed(_classes_by_part(table, table.tasks, order), table.tasks, settings)
        if not parts_of(table, settings):
            _require_one_task_each(arrivals, table.class_names, "class", settings)
        return arrivals
    automatic = min(_USUAL_TASKS, max(1, len(order) // 2))
    return _divide(order, "class", automatic, settings)


def domain_arrivals(table: ImageTable, settings: DataSettings) -> list[Arrival]:
    domains, order = domain_column(table, settings), domains_in_use(table, settings)[0]
    if table.tasks and settings.tasks != 1 and not settings.task_sizes:
        pairs = set(zip(domains.codes.tolist(), table.tasks.codes.tolist(), strict=True))
        by_task = [[domain for domain in order if (domain, task) in pairs] for task in range(len(table.tasks.names))]
        arrivals = _as_listed(by_task, table.tasks, settings)
        _require_one_task_each(arrivals, domains.names, "domain", settings)
    else:
        arrivals = _divide(order, "domain", max(1, len(order) - (settings.first_task or 1) + 1), settings)
    return [
        Arrival(arrival.members, arrival.name or ", ".join(domains.names[member] for member in arrival.members))
        for arrival in arrivals
    ]


def domain_column(table: ImageTable, settings: DataSettings) -> Column:
    if column := table.domains or (table.tasks if settings.scenario == "domains" else None):
        return column
    key = settings.changed("scenario", "domains", "test_domains")[0]
    raise InputError(
        f"data.{key} needs domains, but {settings.origin} has none. "
        "Use folders DOMAIN/CLASS/IMAGE, or a manifest with a domain column."
    )


def domains_in_use(table: ImageTable, settings: DataSettings) -> tuple[list[int], list[int]]:
    """The domains that are trained on, in order, and those that are held out for testing."""
    names = domain_column(table, settings).names
    held_out = _find(settings.test_domains, names, "test_domains", settings)
    trained = _find(settings.domains, names, "domains", settings) or sorted(set(range(len(names))) - set(held_out))
    if not trained:
        raise InputError(f"data.test_domains holds every domain of {settings.origin}. Leave one to train on.")
    return trained, held_out


def _find(wanted: Sequence[str], names: Sequence[str], key: str, settings: DataSettings) -> list[int]:
    numbers = {name: number for number, name in enumerate(names)}
    for name in wanted:
        if composed(name) not in numbers:
            nearest = [other for other in names if other.casefold() == name.casefold()]
            nearest += difflib.get_close_matches(name, names, n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"It has {some(names)}."
            raise InputError(f"data.{key} names {name!r}, which {settings.origin} does not have. {hint}")
    return [numbers[composed(name)] for name in wanted]


def _divide(order: list[int], noun: str, automatic: int, settings: DataSettings) -> list[Arrival]:
    in_use = f"{counted(len(order), noun)} of {settings.origin} {'is' if len(order) == 1 else 'are'} in use"
    if sizes := settings.task_sizes:
        if sum(sizes) != len(order):
            raise InputError(f"data.task_sizes adds up to {sum(sizes)}, but {in_use}. Make them agree.")
        return [Arrival(part.tolist()) for part in np.split(np.array(order), np.cumsum(sizes)[:-1])]
    count = automatic if settings.tasks == "auto" else settings.tasks
    if count > len(order):
        raise InputError(f"data.tasks is {count}, but only {in_use}. Use {len(order)} or fewer.")
    if not (first := settings.first_task):
        return [Arrival(part.tolist()) for part in np.array_split(order, count)]
    if settings.tasks == "auto" and noun == "class":
        count = max(2, min(_USUAL_TASKS, 1 + (len(order) - first) // 2))
    if count == 1:
        raise InputError("data.first_task would be ignored, because there is only one task. Remove it.")
    if first + count - 1 > len(order):
        raise InputError(
            f"data.first_task is {first} and {counted(count - 1, 'task')} must follow it, but only {in_use}. "
            "Lower data.first_task or data.tasks."
        )
    return [Arrival(order[:first]), *(Arrival(part.tolist()) for part in np.array_split(order[first:], count - 1))]


def _by_source(table: ImageTable, sources: Column, order: list[int], settings: DataSettings) -> list[Arrival]:
    """The tasks are divided evenly among the sources, and each source's classes among its tasks."""
    total = len(sources.names) if settings.tasks == "auto" else settings.tasks
    if settings.first_task:
        raise InputError("data.first_task does not go with several sources. List the tasks in data.task_sizes.")
    if total < len(sources.names):
        raise InputError(
            f"data.tasks is {total}, but each of the {len(sources.names)} sources needs a task. "
            "Set data.tasks=auto, or 1 for joint training."
        )
    arrivals = []
    for part, (name, own) in enumerate(zip(sources.names, _classes_by_part(table, sources, order), strict=True)):
        count = total // len(sources.names) + (part < total % len(sources.names))
        if count > len(own):
            raise InputError(
                f"data.tasks is {total}, which gives {name} {counted(count, 'task')} for only "
                f"{counted(len(own), 'class')}. Use fewer."
            )
        arrivals += [Arrival(members.tolist(), name, part) for members in np.array_split(own, count)]
    return arrivals


def _require_one_task_each(arrivals: list[Arrival], names: Sequence[str], noun: str, settings: DataSettings) -> None:
    task_of: dict[int, str | None] = {}
    for arrival in arrivals:
        for member in arrival.members:
            if task_of.setdefault(member, arrival.name) != arrival.name:
                hint = ", or training images in both" if noun == "class" else ""
                raise InputError(
                    f"{settings.origin} puts {noun} {names[member]!r} in the tasks {task_of[member]!r} and "
                    f"{arrival.name!r}. Give it one task{hint}."
                )


def _as_listed(members: list[list[int]], tasks: Column, settings: DataSettings) -> list[Arrival]:
    arrivals = [Arrival(own, tasks.names[task], task) for task, own in enumerate(members) if own]
    if settings.first_task:
        raise InputError(f"data.first_task would be ignored, because {settings.origin} lists the tasks. Remove it.")
    if settings.tasks not in ("auto", len(arrivals)):
        raise InputError(
            f"data.tasks is {settings.tasks}, but the task column of {settings.origin} gives "
            f"{counted(len(arrivals), 'task')}. Set data.tasks=auto, or 1 for joint training."
        )
    return arrivals
