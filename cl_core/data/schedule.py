"""Decides which classes and domains arrive in which task."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cl_core.data.settings import DataSettings
from cl_core.data.table import Column, ImageTable
from cl_core.data.text import composed, counted, some
from cl_core.errors import InputError

_USUAL_TASKS = 5
_PILOT_SEED = 1993


@dataclass(frozen=True)
class Arrival:
    """One task's classes or domains, as the table numbers them."""

    members: list[int]
    name: str | None = None


def class_order(table: ImageTable, settings: DataSettings, seed: int) -> list[int]:
    order, own_seed = np.arange(len(table.class_names)), settings.class_order_seed
    if settings.class_order == "shuffled":
        np.random.Generator(np.random.PCG64(seed if own_seed is None else own_seed)).shuffle(order)
    elif settings.class_order == "pilot":  # NumPy's legacy generator, whose stream is frozen
        np.random.RandomState(_PILOT_SEED if own_seed is None else own_seed).shuffle(order)
    if settings.classes and settings.classes > len(order):
        raise InputError(
            f"data.classes is {settings.classes}, but {settings.source} has only {counted(len(order), 'class')}. "
            f"Use {len(order)} or fewer."
        )
    return order[: settings.classes].tolist()


def class_arrivals(table: ImageTable, settings: DataSettings, seed: int) -> list[Arrival]:
    if settings.task_classes:
        return [Arrival(_find(names, table.class_names, "task_classes", settings)) for names in settings.task_classes]
    order = class_order(table, settings, seed)
    automatic = min(_USUAL_TASKS, max(1, len(order) // 2))
    return _divide(order, Column(table.labels, table.class_names), "class", automatic, table, settings)


def domain_arrivals(table: ImageTable, settings: DataSettings) -> list[Arrival]:
    domains, order = domain_column(table, settings), domains_in_use(table, settings)[0]
    automatic = len(order) - (settings.first_task or 1) + 1
    return [
        Arrival(arrival.members, arrival.name or ", ".join(domains.names[member] for member in arrival.members))
        for arrival in _divide(order, domains, "domain", max(1, automatic), table, settings)
    ]


def domain_column(table: ImageTable, settings: DataSettings) -> Column:
    if column := table.domains or (table.tasks if settings.scenario == "domains" else None):
        return column
    key = settings.changed("scenario", "domains", "test_domains")[0]
    raise InputError(
        f"data.{key} needs domains, but {settings.source} has none. "
        "Use folders DOMAIN/CLASS/IMAGE, or a manifest with a domain column."
    )


def domains_in_use(table: ImageTable, settings: DataSettings) -> tuple[list[int], list[int]]:
    """The domains that are trained on, in order, and those that are held out for testing."""
    names = domain_column(table, settings).names
    held_out = _find(settings.test_domains, names, "test_domains", settings)
    trained = _find(settings.domains, names, "domains", settings) or sorted(set(range(len(names))) - set(held_out))
    if not trained:
        raise InputError(f"data.test_domains holds every domain of {settings.source}. Leave one to train on.")
    return trained, held_out


def _find(wanted: Sequence[str], names: Sequence[str], key: str, settings: DataSettings) -> list[int]:
    numbers = {name: number for number, name in enumerate(names)}
    for name in wanted:
        if composed(name) not in numbers:
            nearest = [other for other in names if other.casefold() == name.casefold()]
            nearest += difflib.get_close_matches(name, names, n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"It has {some(names)}."
            raise InputError(f"data.{key} names {name!r}, which {settings.source} does not have. {hint}")
    return [numbers[composed(name)] for name in wanted]


def _divide(
    order: list[int], members: Column, noun: str, automatic: int, table: ImageTable, settings: DataSettings
) -> list[Arrival]:
    in_use = f"{counted(len(order), noun)} of {settings.source} {'is' if len(order) == 1 else 'are'} in use"
    if sizes := settings.task_sizes:
        if sum(sizes) != len(order):
            raise InputError(f"data.task_sizes adds up to {sum(sizes)}, but {in_use}. Make them agree.")
        return [Arrival(part.tolist()) for part in np.split(np.array(order), np.cumsum(sizes)[:-1])]
    if table.tasks and settings.tasks != 1:
        return _as_listed(order, members, noun, table.tasks, settings)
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


def _as_listed(order: list[int], members: Column, noun: str, tasks: Column, settings: DataSettings) -> list[Arrival]:
    task_of: dict[int, int] = {}
    for member, task in np.unique(np.stack([members.codes, tasks.codes], axis=1), axis=0).tolist():
        if task_of.setdefault(member, task) != task:
            hint = ", or set data.scenario=domains if tasks share their classes" if noun == "class" else ""
            raise InputError(
                f"{settings.source} puts {noun} {members.names[member]!r} in the tasks "
                f"{tasks.names[task_of[member]]!r} and {tasks.names[task]!r}. Give it one task{hint}."
            )
    arrivals = [
        Arrival(chosen, name)
        for task, name in enumerate(tasks.names)
        if (chosen := [member for member in order if task_of[member] == task])
    ]
    if settings.first_task:
        raise InputError(f"data.first_task would be ignored, because {settings.source} lists the tasks. Remove it.")
    if settings.tasks not in ("auto", len(arrivals)):
        raise InputError(
            f"data.tasks is {settings.tasks}, but the task column of {settings.source} gives "
            f"{counted(len(arrivals), 'task')}. Set data.tasks=auto, or 1 for joint training."
        )
    return arrivals
