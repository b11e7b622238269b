"""Cleans labels that passed through spreadsheets and data frames, where one class easily gets two spellings."""

import re
from collections.abc import Sequence
from decimal import Decimal

from cl_core.data.text import composed

SPREADSHEET_ERROR = re.compile(
    r"#(N/[ABD]|NV|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|ERROR!|[^\W\d_]{3,}[!?]|#{2,})|Err:5[0-9]{2}"
)
_MISSING = {"-", "--", "-1", "-1.0", "<na>", "?", "\\n", "n/a", "na", "nan", "none", "null", "undefined", "〃", "''"}
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,2})?")


def visible(label: str) -> str:
    """The label as it looks: one plain space for any run of spaces, and no invisible characters."""
    return " ".join(_INVISIBLE.sub("", composed(label)).split())


def unify_spellings(labels: Sequence[str | None], noun: str, origin: object) -> tuple[list[str | None], list[str]]:
    """Give labels that look alike, or are one whole number (`1`, `1.0`), one spelling. Returns warnings too.

    A label that has no other spelling beside it stays exactly as it is.
    """
    groups: dict[str, list[str]] = {}
    for label in sorted({label for label in labels if label is not None}, key=lambda text: (len(text), text)):
        groups.setdefault(re.sub(r"^(-?[0-9]+)[.,]0+$", r"\1", visible(label)), []).append(label)
    spelling: dict[str | None, str] = {}
    notes = []
    for plain, group in groups.items():
        if len(set(map(composed, group))) > 1:
            spelling |= dict.fromkeys(group, plain)
            notes.append(f"{origin} spells one {noun} as {' and '.join(map(ascii, group))}. All are read as {plain!r}.")
    numbers: dict[Decimal, str] = {}
    for plain in groups:
        if plain.lower() in _MISSING:
            notes.append(f"{origin} has the {noun} {plain!r}. If that means a missing value, remove its rows.")
        if _NUMBER.fullmatch(plain) and (other := numbers.setdefault(Decimal(plain), plain)) != plain:
            notes.append(f"{origin} has the {noun} names {other!r} and {plain!r}. If they are one, spell them alike.")
    more = [f"{origin} has {len(notes) - 5:,} more such {noun} names."] if len(notes) > 5 else []
    return [spelling.get(label, label) for label in labels], notes[:5] + more
