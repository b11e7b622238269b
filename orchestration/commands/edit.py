"""`perennial remove-classes`, `rename-classes`, `merge` and `forget`: change a model without its training images.

Each writes a new model to `out`, and returns its description. PyTorch is imported only after the checks.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from cl_core.data.indexing.labels import visible
from cl_core.data.sources import open_images
from cl_core.data.text import composed, counted, printable, some
from cl_core.errors import InputError
from orchestration.console.progress_bar import ProgressBar
from orchestration.console.terminal import Terminal
from orchestration.model.card import describe_update
from orchestration.model.class_names import known_as, nearly
from orchestration.model.integrity import find_model
from orchestration.storage.outputs import AnyPath, new_folder


def remove_classes(model: AnyPath, classes: str | Iterable[str], *, out: AnyPath) -> dict[str, Any]:
    """This removes the answers. It does not erase what the weights learned from their images."""
    known = find_model(model, for_update=True)[1]["class_names"]
    removed = list(dict.fromkeys(_known(model, [classes] if isinstance(classes, str) else map(str, classes), known)))
    if not 0 < len(removed) < len(known):
        raise InputError(f"Name at least one of the {counted(len(known), 'class')} of {model}, and leave at least one.")
    with new_folder(out, apart_from=[model]) as draft:
        from orchestration.model.editing import ExportedModel, write_without

        description = write_without(draft, ExportedModel(model, for_update=True), removed)
    note = f"Removed {', '.join(removed)}. What the weights learned from their images is not erased."
    return _shown(description, out, [note])


def rename_classes(model: AnyPath, names: Mapping[str, str] | Iterable[str], *, out: AnyPath) -> dict[str, Any]:
    """`names` maps old names to new ones, or lists them as `OLD=NEW`. Classes that get the same name are merged."""
    stored = find_model(model, for_update=True)[1]
    renamed = _renaming(model, [names] if isinstance(names, str) else names, known := stored["class_names"])
    classes = len({renamed.get(name, name) for name in known})
    if classes < len(known) and stored["config"]["classifier"] == "own":
        raise InputError(
            f"That would merge classes, and {model} predicts with its method's own heads, which cannot be merged. "
            "A model of graft, or one with classifier=gaussian or classifier=ridge, can."
        )
    with new_folder(out, apart_from=[model]) as draft:
        from orchestration.model.editing import ExportedModel, write_renamed

        description = write_renamed(draft, ExportedModel(model, for_update=True), renamed)
    merged = [f"Classes with the same name were merged, which leaves {classes}."] if classes < len(known) else []
    return _shown(description, out, [*describe_update(description["updates"][-1]), *merged])


def merge(first: AnyPath, second: AnyPath, *, out: AnyPath) -> dict[str, Any]:
    """Join two frozen models into the one that all their images would have given."""
    for model in (first, second):
        _require_frozen(model, "merge")
    with new_folder(out, apart_from=[first, second]) as draft:
        from orchestration.model.editing import ExportedModel, write_joined

        description = write_joined(draft, ExportedModel(first, for_update=True), ExportedModel(second, for_update=True))
    return _shown(description, out, describe_update(description["updates"][-1]))


def forget(model: AnyPath, data: AnyPath | Iterable[AnyPath], *, out: AnyPath) -> dict[str, Any]:
    """Take images out of a frozen model, as if it had never learned them. They need no labels."""
    _require_frozen(model, "forget")
    given = [data] if isinstance(data, str | os.PathLike) else list(data)
    sources = [Path(os.path.expanduser(each)).absolute() for each in given]  # noqa: PTH111 (pathlib raises)
    if missing := [each for each, path in zip(given, sources, strict=True) if not os.access(path, os.F_OK)]:
        raise InputError(f"{missing[0]} does not exist.")
    with new_folder(out, apart_from=[model, *sources]) as draft, ProgressBar() as bar:
        from orchestration.model.editing import ExportedModel, write_forgetting

        exported = ExportedModel(model, for_update=True)
        tables = [open_images(source, exported.pixel_ranges, bar) for source in sources]
        description = write_forgetting(draft, exported, tables, bar)
    record = description["updates"][-1]
    if unknown := record["never_learned"]:
        with Terminal() as terminal:
            terminal.warn(
                f"the model has not learned {counted(unknown, 'image')} of these. "
                "It knows an image by its exact pixels, so a resized or edited copy is another image."
            )
    return _shown(description, out, describe_update(record))


def _known(model: AnyPath, names: Iterable[str], known: list[str]) -> list[str]:
    """The names in the model's spelling."""
    found = known_as(list(names), known)
    for name in found:
        if name not in known:
            hint = f"Did you mean {near!r}?" if (near := nearly(name, known)) else f"It has {some(known)}."
            raise InputError(printable(f"{model} has no class {name!r}. {hint}"))
    return found


def _renaming(model: AnyPath, names: Mapping[str, str] | Iterable[str], known: list[str]) -> dict[str, str]:
    pairs = list(names.items()) if isinstance(names, Mapping) else [_split(text, known) for text in names]
    old = _known(model, (str(name) for name, _ in pairs), known)
    new = [visible(composed(str(name))) for _, name in pairs]
    if not pairs or not all(new):
        raise InputError("Give each class and its new name as OLD=NEW.")
    # Later data is matched to a class whatever its letter case, so names that differ only in that are one class.
    final = [name for name in known if name not in old]
    for name in new:
        final += known_as([name], final)
    renamed = dict(zip(old, final[-len(new) :], strict=True))
    if twice := [name for name, target in zip(old, final[-len(new) :], strict=True) if renamed[name] != target]:
        raise InputError(printable(f"{twice[0]!r} is given two new names. Remove one."))
    return renamed


def _split(text: str, known: list[str]) -> tuple[str, str]:
    """At the `=` that ends a known name, since a name may have one too."""
    cuts = [(text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == "="]
    if not cuts:
        raise InputError(printable(f"{text!r} should be OLD=NEW."))
    return next((cut for cut in reversed(cuts) if known_as([cut[0]], known)[0] in known), cuts[0])


def _require_frozen(model: AnyPath, command: str) -> None:
    description = find_model(model, for_update=True)[1]
    config = description["config"]
    if config["method"]["name"] != "nearest-mean" or config["classifier"] == "own":
        reason = f"it is a model of {config['method']['name']}, not of the recipe `frozen`"
    elif not description["knows_all_its_images"]:
        reason = "it learned images with a release that did not record them"
    elif any(update.get("removed") for update in description.get("updates", [])):
        reason = "the images of its removed classes still have a part in its covariance"
    else:
        return
    raise InputError(
        f"`{command}` could not equal training anew for {model}: {reason}. `perennial train --frozen` makes a model "
        "for which it does. If you have the images, use `perennial train`."
    )


def _shown(description: dict[str, Any], out: AnyPath, lines: list[str]) -> dict[str, Any]:
    with Terminal() as terminal:
        for line in lines:
            terminal.say(printable(line))
        terminal.say(f"The new model, of {counted(len(description['class_names']), 'class')}, is in {Path(out)}")
    return description
