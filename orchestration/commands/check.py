"""`perennial check`: read a recipe and its data, and train nothing."""

import os
from collections.abc import Mapping, Sequence

import numpy as np

from cl_core.data.findings import find_duplicates, unused_rows
from cl_core.data.scenario import Scenario, build_scenario, describe_unreadable
from cl_core.data.sources import open_source
from cl_core.data.table import UNSPLIT, ImageTable
from cl_core.data.text import counted, printable, some
from cl_core.errors import InputError
from cl_core.models.hub import HubUnreachable
from orchestration.config.layers import Layer, Overrides, override_layer, recipe_layers, with_chosen_protocol
from orchestration.config.resolve import require_paths, resolve
from orchestration.config.schema import Config
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal

_SUMMARY = (
    "method.name",
    "backbone.name",
    "backbone.image_size",
    "train.epochs",
    "train.batch_size",
    "train.lr",
    "seed",
    "data.class_order",
)
_MOST_NAMED = 20


def check(recipe: str | os.PathLike[str], overrides: Overrides = ()) -> Scenario:
    """Print what was read and passed over, the classes and the tasks. Raises `InputError` if they cannot train."""
    layers = [*recipe_layers(recipe), override_layer(overrides)]
    config = resolve(layers)
    require_paths(config)
    from cl_core.models.loading import check_backbone  # only now, since it imports PyTorch
    from cl_core.training.growth import require_able
    from cl_core.training.rehearsal import rehearse

    with Terminal() as terminal:
        _show_settings(terminal, config, with_chosen_protocol(layers))
        try:
            check_backbone(config.backbone)
            backbone = config.backbone.model_copy(update={"weights": "random"})  # a rehearsal needs only its shape
        except HubUnreachable as error:  # the data can be checked offline
            terminal.warn(f"{error} Without the backbone, it stays unchecked whether the method can train.")
            backbone = None
        with ProgressBar() as report:
            table = open_source(config.data, report)
        _show_source(terminal, config.data.origin, table)
        refusal = describe_unreadable(table) if table.unreadable and config.data.unreadable == "refuse" else None
        try:  # the rest is still worth seeing when images are unreadable
            scenario = build_scenario(table, config.data.model_copy(update={"unreadable": "skip"}), config.seed)
        except InputError as error:
            raise InputError(refusal or str(error)) from None
        _show_counts(terminal, config, scenario)
        _show_unused(terminal, config, scenario)
        _show_duplicates(terminal, scenario)
        if refusal:
            raise InputError(refusal)
        if table.unreadable:
            terminal.warn(f"skipped {counted(len(table.unreadable), 'unreadable image')}:")
            terminal.say(printable(describe_unreadable(table).partition("\n")[2]))
        if backbone:
            rehearse(config.model_copy(update={"backbone": backbone}), scenario)
        else:
            require_able(config.method.name, scenario)
    return scenario


def _show_settings(terminal: Terminal, config: Config, layers: list[Layer]) -> None:
    values = config.in_effect()
    terminal.say(" ".join(f"{key}={values[key]}" for key in _SUMMARY if key in values))
    if (recipe := layers[0].recipe) and recipe.benchmark.part.papers and not recipe.is_published:
        terminal.say(f"This recipe follows no published result of the method on {recipe.benchmark.name}.")
    deciding = {key: layer for layer in layers for key in layer.values}
    if inferred := [f"{key}={values[key]}" for key, layer in deciding.items() if layer.inferred and key in values]:
        terminal.say(f"Inferred, not published: {' '.join(inferred)}")


def _show_source(terminal: Terminal, source: str, table: ImageTable) -> None:
    terminal.say(printable(f"{source}: {counted(len(table.labels), 'image')}, read as {table.layout}"))
    for kind, (black, white) in (table.pixel_ranges or {}).items():
        terminal.say(
            f"{kind.title()} pixels of more than 8 bits are scaled from {black:g} (black) to {white:g} (white)."
        )
    _show_by_reason(terminal, "Passed over:", table.passed_over, _MOST_NAMED)
    for note in table.notes:
        terminal.warn(printable(note))


def _show_unused(terminal: Terminal, config: Config, scenario: Scenario) -> None:
    unused = unused_rows(scenario, config.data)
    places = {reason: [scenario.table.images.where(row) for row in rows] for reason, rows in unused.items()}
    _show_by_reason(terminal, "Read, but not used:", places, 3)


def _show_by_reason(terminal: Terminal, heading: str, names: Mapping[str, Sequence[str]], most: int) -> None:
    if names:
        terminal.say(heading)
    for reason, members in names.items():
        terminal.say(printable(f"  {reason} ({len(members):,}): {some(members, most)}"))


def _show_counts(terminal: Terminal, config: Config, scenario: Scenario) -> None:
    splits = [split for split in ("train", "validation", "test") if split in scenario.tasks[0].rows]
    rows = [np.unique(np.concatenate([task.rows[split] for task in scenario.tasks])) for split in splits]
    counts = [np.bincount(scenario.labels[members], minlength=len(scenario.class_names)) for members in rows]
    names = [printable(name) for name in scenario.class_names]
    classes = [[name, *(str(count[label]) for count in counts)] for label, name in enumerate(names)]
    terminal.table(["class", *splits], classes)
    by_domain = config.data.scenario == "domains"
    tasks = [
        [
            f"{task.index + 1}" + (f" ({printable(task.name)})" if task.name else ""),
            *(str(len(task.rows[split])) for split in splits),
            "all" if by_domain else ", ".join(names[label] for label in task.labels),
        ]
        for task in scenario.tasks
    ]
    terminal.table(["task", *splits, "classes"], tasks, figures=False)
    totals = ", ".join(f"{len(members):,} {split}" for split, members in zip(splits, rows, strict=True))
    terminal.say(f"{counted(len(names), 'class')} in {counted(len(tasks), 'task')}; images: {totals}.")
    if config.data.test_domains:
        terminal.say(f"Every task is tested on {', '.join(config.data.test_domains)}.")
    elif UNSPLIT in scenario.table.splits:
        which = "A source" if scenario.table.sources else "The source"
        terminal.say(f"{which} has no test split, so {config.data.test_share:.0%} of each class was set aside.")


def _show_duplicates(terminal: Terminal, scenario: Scenario) -> None:
    if duplicates := find_duplicates(scenario):
        terminal.warn(f"found {counted(len(duplicates), 'set')} of duplicate images:")
    for group in duplicates:
        spans = [" and ".join(sorted(names)) for names in (group.splits, group.classes) if len(names) > 1]
        places = " = ".join(scenario.table.images.where(row) for row in group.rows)
        terminal.say(printable(f"  {places}" + "".join(f" (in {span})" for span in spans)))
