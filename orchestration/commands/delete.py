"""`perennial delete`: remove runs from the storage and from MLflow."""

from collections.abc import Sequence

from cl_core.errors import InputError
from orchestration.cluster.file import ClusterChoice
from orchestration.commands.place import executor_for
from orchestration.console.terminal import Terminal
from orchestration.storage.store import Location


def delete(names: str | Sequence[str], *, storage: Location = None, cluster: ClusterChoice = None) -> None:
    """Delete runs, sweeps and comparisons, or one recipe of a comparison as `NAME/RECIPE`.

    If one of them is unknown or is training, none is deleted.
    """
    names = [names] if isinstance(names, str) else list(names)
    if not names:
        raise InputError("Name at least one run, sweep or comparison to delete.")
    places = [executor_for(storage, cluster, name=name.partition("/")[0]) for name in names]
    with Terminal() as terminal:
        for warning in places[0].delete(names):
            terminal.warn(warning)
        terminal.say(f"Deleted {', '.join(names)} from {places[0]}.")
