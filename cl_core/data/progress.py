"""The progress callback of downloads, unpacking and image checks."""

from collections.abc import Callable

Report = Callable[[str, int, int | None], None]
"""Takes what is being done, how much of it is done, and the total if that is known."""


def unreported(what: str, done: int, total: int | None) -> None:
    pass
