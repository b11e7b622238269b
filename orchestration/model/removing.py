"""Takes classes out of an exported model."""

from typing import Any

from orchestration.model.exported import ExportedModel
from orchestration.model.saving import recorded_update, write_successor
from orchestration.storage.folder import Folder
from orchestration.storage.outputs import AnyPath


def write_without(out: Folder, path: AnyPath, removed: list[str]) -> dict[str, Any]:
    """Write the model at `path` without the classes of these names, and return its description."""
    exported = ExportedModel(path, for_update=True)
    known, model = exported.class_names, exported.as_stored()
    listings = {"class_names": known, "class_texts": exported.description["class_texts"], "class_rows": exported.rows}
    changes = recorded_update(exported, removed=removed) | {
        key: [value for name, value in zip(known, values, strict=True) if name not in removed]
        for key, values in listings.items()
    }
    changes["learned_images"] = exported.learned_images().renumbered({row: row for row in changes["class_rows"]})
    model.remove_classes([exported.rows[known.index(name)] for name in removed])
    return write_successor(out, model, exported, changes)
