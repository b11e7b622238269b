"""`perennial remove-classes`: make an exported model stop giving some labels."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cl_core.data.text import counted, printable, some
from cl_core.errors import InputError
from orchestration.console.terminal import Terminal
from orchestration.model.class_names import known_as, nearly
from orchestration.model.integrity import find_model
from orchestration.storage.outputs import AnyPath, new_folder


def remove_classes(model: AnyPath, classes: str | Iterable[str], *, out: AnyPath) -> dict[str, Any]:
    """Write the model without these classes to `out`, and return its description.

    This removes the answers. It does not erase what the weights learned from their images.
    """
    known = find_model(model, for_update=True)[1]["class_names"]
    removed = list(dict.fromkeys(known_as([classes] if isinstance(classes, str) else list(map(str, classes)), known)))
    for name in removed:
        if name not in known:
            hint = f"Did you mean {near!r}?" if (near := nearly(name, known)) else f"It has {some(known)}."
            raise InputError(printable(f"{model} has no class {name!r}. {hint}"))
    if not 0 < len(removed) < len(known):
        raise InputError(f"Name at least one of the {counted(len(known), 'class')} of {model}, and leave at least one.")
    with new_folder(out) as draft:
        from orchestration.model.removing import write_without  # after those checks, since PyTorch takes seconds

        description = write_without(draft, model, removed)
    with Terminal() as terminal:
        terminal.say(f"Removed {', '.join(removed)}. What the weights learned from their images is not erased.")
        terminal.say(f"The new model, of {counted(len(known) - len(removed), 'class')}, is in {Path(out)}")
    return description
