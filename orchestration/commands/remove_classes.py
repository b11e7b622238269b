"""`perennial remove-classes`: make an exported model stop giving some labels."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cl_core.data.text import counted, printable, some
from cl_core.errors import InputError
from orchestration.console.terminal import Terminal
from orchestration.model.class_names import known_as, nearly
from orchestration.model.exported import ExportedModel
from orchestration.model.saving import recorded_update, write_successor
from orchestration.storage.outputs import AnyPath, new_folder


def remove_classes(model: AnyPath, classes: str | Iterable[str], *, out: AnyPath) -> dict[str, Any]:
    """Write the model without these classes to `out`, and return its description.

    This removes the answers. It does not erase what the weights learned from their images.
    """
    exported = ExportedModel(model)
    known = exported.class_names
    removed = list(dict.fromkeys(known_as([classes] if isinstance(classes, str) else list(map(str, classes)), known)))
    for name in removed:
        if name not in known:
            hint = f"Did you mean {near!r}?" if (near := nearly(name, known)) else f"It has {some(known)}."
            raise InputError(printable(f"{model} has no class {name!r}. {hint}"))
    if not 0 < len(removed) < len(known):
        raise InputError(f"Name at least one of the {counted(len(known), 'class')} of {model}, and leave at least one.")
    listings = {"class_names": known, "class_texts": exported.description["class_texts"], "class_rows": exported.rows}
    changes = recorded_update(exported, removed=removed) | {
        key: [value for name, value in zip(known, values, strict=True) if name not in removed]
        for key, values in listings.items()
    }
    with new_folder(out) as draft:
        restored = exported.as_stored()
        restored.remove_classes([exported.rows[known.index(name)] for name in removed])
        description = write_successor(draft, restored, exported, changes)
    with Terminal() as terminal:
        terminal.say(f"Removed {', '.join(removed)}. What the weights learned from their images is not erased.")
        terminal.say(f"The new model, of {counted(len(known) - len(removed), 'class')}, is in {Path(out)}")
    return description
