"""Cleans labels that passed through spreadsheets and data frames, where one class easily gets two spellings."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal

from cl_core.data.text import composed
from cl_core.errors import InputError

SPREADSHEET_ERROR = re.compile(
    r"#(N/[ABD]|NV|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!|ERROR!|[^\W\d_]{3,}[!?]|#{2,})|Err:5[0-9]{2}"
)
_MISSING = {"-", "--", "-1", "-1.0", "<na>", "?", "\\n", "n/a", "na", "nan", "none", "null", "undefined", "〃", "''"}
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(\.[0-9]{1,30})?([eE][+-]?[0-9]{1,2})?")


def visible(label: str) -> str:
    """The label as it looks: one plain space for any run of spaces, and no invisible characters."""
    return " ".join(_INVISIBLE.sub("", composed(label)).split())


def require_single_labels(labels: Sequence[str | None], paths: Sequence[str], place: Callable[[int], str]) -> None:
    """Refuse a label that stands for none or for several, unless its image lies in a folder of that name."""
    counts = Counter(label for label in labels if label is not None)
    several = _several_in_one(counts)
    missing = {label for label in counts if visible(label).lower() in _MISSING and not _is_meant(label, counts)}
    for row, label in enumerate(labels):
        if (label in several or label in missing) and f"/{label}/" not in f"/{paths[row]}":
            problem, remedy = f"several labels, {label!r}", "Give each image one"
            if label in missing:
                problem, remedy = f"the label {label!r}, which marks a missing value", "Fill it in, or remove the row"
            raise InputError(f"{place(row)} has {problem}. {remedy}. If that is the name of one class, rename it.")


def stray_name(names: Sequence[str]) -> str | None:
    """A task's name that marks a missing value, a word among numbers, or a number among words."""
    for name in names:
        if name == "-1" or (name.lower() in _MISSING and not _is_meant(name, Counter(names))):
            return name
    numbers = [name for name in names if _NUMBER.fullmatch(name)]
    words = [name for name in names if not _NUMBER.fullmatch(name)]
    return min(words, numbers, key=len)[0] if words and numbers else None


def _is_meant(word: str, counts: Counter[str]) -> bool:
    """Whether a word for a missing value is like the other classes: `None` beside `Mild`, or `NA` beside `EU`."""
    others = [label for label in counts if label.lower() not in _MISSING]
    if word.startswith("-1"):  # as the counterpart of +1, or among other negative numbers
        return any(label.startswith("-") for label in others) or set(others) <= {"1", "+1", "1.0", "0", "0.0"}
    if len(word) == 1:
        return 2 * sum(len(label) == 1 and not label.isdigit() for label in others) > len(others) or any(
            len(label) == 1 and not label.isalnum() for label in others
        )
    if word == "NA":
        return all(label.isupper() and len(label) < 5 for label in others)
    return word in ("none", "na") or (word.isalpha() and word.istitle() and all(name[0].isupper() for name in others))


def _several_in_one(counts: Counter[str]) -> set[str]:
    """Lists as JSON or Python writes them, and labels that are made of others."""

    def parts(label: str, separators: str) -> list[int]:
        """How many images each of its parts labels alone."""
        found = {part.strip() for part in re.split(separators, label)} - {""}
        return [counts[part] for part in found] if len(found) > 1 else [0]

    found = {label for label in counts if _items_in(label) > 1 or any(parts(label, "[|;]")) or all(parts(label, ","))}
    for word in (" ", r"\+", "&", "/", " and ", " or "):  # each is a separator only if no plain name holds it
        joined = {label: min(parts(label, word)) for label in counts if re.search(word, label)}
        # `orange juice` may stand beside `orange` and `juice`, but hardly as a rarity, or with more of its kind.
        if all(joined.values()):
            found |= {label for label, fewest in joined.items() if len(joined) > 1 or 2 * counts[label] <= fewest}
    return found


def _items_in(label: str) -> int:
    def count(value: object) -> int:
        items = value.values() if isinstance(value, dict) else value
        return sum(map(count, items)) if isinstance(items, Iterable) and not isinstance(items, str) else 1

    if not label.startswith(("[", "{", "(")):
        return 1
    try:
        with warnings.catch_warnings(action="ignore"):
            return count(ast.literal_eval(re.sub(r"(?<=['\"]) (?=['\"])", ",", label)))  # NumPy writes no commas
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return 1 + label.count(",") if re.fullmatch(r"\[.*\]|\{.*\}", label) else 1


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
