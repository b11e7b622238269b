"""Writes LaTeX that needs no package, and in which any text stays text."""

import re
import unicodedata
from collections.abc import Sequence

_SPELLINGS = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",  # or it would be an argument of the line break before it
    "*": "{*}",
    "±": r"$\pm$",
    "η": r"$\eta$",
    "−": "$-$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}
_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
"""Those that pdfLaTeX's default font can put on a letter."""


def text(plain: str) -> str:
    spelled = "".join(map(_character, unicodedata.normalize("NFC", plain)))
    return re.sub(r"([-'])(?=\1)", r"\1{}", spelled)  # two would merge into a dash or a quotation mark


def figure(cell: str, bold: bool = False) -> str:
    """A number with any deviation, or `-` for none."""
    spelled = "--" if cell == "-" else text(cell.replace("-", "−"))
    return rf"\textbf{{{spelled}}}" if bold else spelled


def tabular(rows: Sequence[Sequence[str]]) -> str:
    """From cells in LaTeX. The first row holds the headings."""
    head, *body = [" & ".join(row) + r" \\" for row in rows]
    lines = [rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}", r"\hline", head, r"\hline", *body, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def floating_table(rows: Sequence[Sequence[str]], caption: str, label: str) -> str:
    """The `tabular` under a caption, which is plain text."""
    head = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{text(caption)}}}",
        rf"\label{{{label}}}",
        r"\smallskip\small",
    ]
    return "\n".join([*head, tabular(rows) + r"\end{table}", ""])


def _character(character: str) -> str:
    if character in _SPELLINGS:
        return _SPELLINGS[character]
    if not character.isprintable():
        return " "
    letter, *accents = list(unicodedata.normalize("NFD", character))
    is_accented_latin = character < "\u0180" and letter.isascii() and all(accent in _ACCENTS for accent in accents)
    if is_accented_latin or character in "ßæÆœŒøØłŁ":
        return character
    # pdfLaTeX would stop at it, so there it shows as its code point. XeLaTeX and LuaLaTeX get the character itself.
    return rf"\ifdefined\Umathchar {character}\else{{[U+{ord(character):04X}]}}\fi{{}}"
