"""Finds the reader for `data.source`."""

import difflib
import os
from dataclasses import replace
from pathlib import Path

from cl_core.data.benchmarks import benchmark_of, read_benchmark, stanford_cars
from cl_core.data.indexing.columns import tabulate
from cl_core.data.indexing.walking import Tree, account_for, walk
from cl_core.data.pixel_ranges import PixelRanges
from cl_core.data.progress import Report, unreported
from cl_core.data.settings import DataSettings
from cl_core.data.sources.digits import read_digits
from cl_core.data.sources.image_folder import metadata_files, read_image_folder
from cl_core.data.sources.joining import joined
from cl_core.data.sources.manifest import images_listed_in, is_manifest, read_manifest
from cl_core.data.sources.parquet import describe_missing_shards, holds_images, read_parquet
from cl_core.data.sources.split_lists import find_split_lists
from cl_core.data.stores import FileStore
from cl_core.data.survey import surveyed
from cl_core.data.table import ImageTable
from cl_core.errors import InputError

READING = {"source", "merge_classes", "split", "folders", "label_column", "white_level"}
"""The settings that decide the table."""
_NAMED = ("digits", "cifar100", "imagenet-r", "domainnet", "core50", "cub200", "imagenet-a", "stanford-cars")
_NAMED_UNLESS_A_PATH = ("grocery", "gtsrb", "omniglot")
"""Users had folders of these names before they were benchmarks."""


def open_source(settings: DataSettings, report: Report = unreported) -> ImageTable:
    """Read the source into a table, and check every image that is new or has changed."""
    return open_for_model(settings, settings.pixel_ranges(), report)


def open_for_model(settings: DataSettings, ranges: PixelRanges, report: Report = unreported) -> ImageTable:
    """Like `open_source`, but keep a model's pixel ranges. The data chooses only those that it does not have yet."""
    tables = []
    for source in settings.sources:
        tables.append(surveyed(_read(source, settings, report), report, ranges))
        ranges = tables[-1].pixel_ranges
    return tables[0] if len(tables) == 1 else joined(tables, settings.sources, merge_classes=settings.merge_classes)


def open_images(source: Path, ranges: PixelRanges, report: Report = unreported) -> ImageTable:
    """For a use that needs no labels: an image, any folder or manifest of images, or else a labelled source."""
    if is_manifest(source):
        files = [file.absolute() for file in images_listed_in(source)]
    elif source.is_dir():
        files = [source / file for file in walk(source).images]
    else:
        files = [source] if source.suffix.lower() != ".parquet" else []
    if paths := [str(file) for file in files]:
        table = tabulate(source, FileStore(source.parent, paths), paths, ["any"] * len(paths), layout="images")
        table = surveyed(table, report, ranges)
    else:
        table = open_for_model(DataSettings(source=str(source)), ranges, report)
    for row, reason in table.unreadable.items():
        raise InputError(f"{table.images.where(row)} cannot be read: {reason}. Repair or remove it.")
    return table


def _read(source: str, settings: DataSettings, report: Report) -> ImageTable:
    def refuse(*keys: str, because: str) -> None:
        if changed := settings.changed(*keys):
            raise InputError(f"data.{changed[0]} would be ignored, because {source} {because}. Remove it.")

    name = _name_of(source)
    path = None if name else _existing(source)
    if benchmark := benchmark_of(name, path, settings.split):
        refuse("folders", "label_column", because="is a benchmark")
        if benchmark == "stanford-cars":
            table = read_parquet(*stanford_cars.locate_shards(path, report), "label", report)
            return replace(table, layout=stanford_cars.LAYOUT)
        return read_benchmark(benchmark, path, settings.split, report)
    if path is None:
        refuse("folders", "label_column", because="is built in")
        return read_digits()
    if is_manifest(path):
        refuse("folders", because="is a manifest")
        return read_manifest(path, settings.label_column)
    if path.suffix.lower() == ".parquet" and not path.is_dir():
        refuse("folders", because="is a Parquet file")
        table = read_parquet(path.parent, [path.name], settings.label_column, report)
        if problem := describe_missing_shards(path.parent, [path.name]):
            return replace(table, notes=[*table.notes, f"{problem} Name their folder to read all."])
        return table
    if not path.is_dir():
        raise InputError(
            f"data.source is {path}, which is not a folder, a CSV, TSV or JSON Lines manifest or a Parquet file. "
            "Unpack an archive, or save a spreadsheet as CSV."
        )
    tree = walk(path)
    metadata = metadata_files(tree) or find_split_lists(tree.other_files)
    shards = [file for file in tree.other_files if file.lower().endswith(".parquet")]
    if shards and (not tree.images or holds_images(path / shards[0])):
        refuse("folders", because="holds Parquet files")
        return _read_shards(tree, shards, settings.label_column, report)
    if not metadata:
        refuse("label_column", because="is a folder of images without a metadata.csv or a list for each split")
    elif settings.changed("folders"):
        refuse("label_column", because="is read by data.folders")
    return read_image_folder(tree, settings.folders, settings.label_column)


def _read_shards(tree: Tree, shards: list[str], label_column: str, report: Report) -> ImageTable:
    if problem := describe_missing_shards(tree.root, shards):
        raise InputError(f"{problem} Keep one whole set, or take the -of- out of their names to read them as they are.")
    table = read_parquet(tree.root, shards, label_column, report)
    paths = table.images.paths if isinstance(table.images, FileStore) else ()
    listed = [os.path.normpath(path).removeprefix(f"{tree.root}/") for path in paths]
    notes, passed_over = account_for(tree, [*shards, *listed], "that no Parquet file lists")
    return replace(table, notes=[*table.notes, *notes], passed_over={**table.passed_over, **passed_over})


def require_source(*sources: str) -> None:
    """Refuse a source that is neither a benchmark nor a path that exists. Nothing is read."""
    for source in sources:
        if not _name_of(source):
            _existing(source)


def _name_of(source: str) -> str | None:
    name = source.lower()
    return name if name in _NAMED or (name in _NAMED_UNLESS_A_PATH and not Path(source).exists()) else None


def _existing(source: str) -> Path:
    if not source.strip():
        raise InputError("This recipe needs your images. Set data.source to a folder, a manifest or Parquet files.")
    if not os.path.exists(path := os.path.expanduser(source)):  # noqa: PTH110, PTH111 (pathlib raises)
        names = (*_NAMED, *_NAMED_UNLESS_A_PATH)
        nearest = difflib.get_close_matches(source.lower(), names, n=1)
        hint = f"Did you mean {nearest[0]}?" if nearest else f"Name a file or folder, or one of {', '.join(names)}."
        if "," in source:
            hint += " Only the data.source of an experiment takes several, as [photos,signs]. For DATA, name one."
        raise InputError(f"data.source is {source!r}, which does not exist. {hint}")
    return Path(path).absolute()
