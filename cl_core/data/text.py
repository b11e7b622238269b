"""Decodes text files, and normalises, sorts and prints names."""

import codecs
import re
import unicodedata
from collections.abc import Sequence

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
GUESSED_ENCODING = "cp1252"


def decode_text(content: bytes) -> tuple[str, str]:
    """The text and its encoding: what a byte-order mark says, else UTF-8, else what Western Windows writes."""
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), "utf-8-sig")
    try:
        return content.decode(encoding).lstrip("\ufeff"), encoding
    except UnicodeDecodeError:
        return content.decode(GUESSED_ENCODING, errors="replace"), GUESSED_ENCODING


def composed(name: str) -> str:
    """The name in Unicode's composed form: macOS stores `é` as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", name)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `s2` before `s11`."""
    parts = re.split(r"([0-9]{1,30})", name)
    return [int(part) if position % 2 else part for position, part in enumerate(parts)], name


def printable(text: str) -> str:
    """Escape the control characters and undecodable bytes that file names may hold."""
    return "".join(letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text)


def some(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
