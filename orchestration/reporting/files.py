"""Fills a report's page, and replaces an earlier report's files. It needs no PyTorch, so a refusal comes at once."""

import base64
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
from pydantic import RootModel

from cl_core.data.text import counted, printable
from cl_core.errors import InputError
from orchestration.storage.documents import read_document
from orchestration.storage.folder import Folder
from orchestration.storage.generated import REPORT_LISTING, at_risk, keep_copies, unchanged, with_checksums
from orchestration.storage.outputs import replace_files

SUSPECTS, CLASSES, CONFUSIONS = "suspects.csv", "classes.csv", "confusions.csv"
"""Beside the page of a model's report."""


def rendered(template: str, **values: Any) -> bytes:
    """Every value stays text in the page."""
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    templates.filters |= {"base64": lambda content: base64.b64encode(content).decode()}
    templates.filters |= {"counted": counted, "printable": printable}
    return templates.get_template(template).render(values).encode(errors="backslashreplace")


def require_only_generated(out: Folder, files: dict[str, bytes]) -> None:
    """Refuse if writing these would lose a file that the user has put there or edited."""
    if theirs := at_risk(out, files):
        problem = "was edited since the last report" if theirs[0] in unchanged(out) else "is not from a report"
        raise InputError(f"{out / theirs[0]} {problem}, and would be overwritten. Move it, or name another --out.")


def replace_report(out: Folder, files: dict[str, bytes], warn: Callable[[str], None] | None = None) -> None:
    """Replace an earlier report's files, but none that the user has put there or edited.

    With `warn`, for a folder that the user cannot choose, such a file is kept under another name instead.
    """
    earlier, known = set(report_files(out) if out.has(REPORT_LISTING) else ()), unchanged(out)
    if warn is None:
        require_only_generated(out, files)
    else:
        keep_copies(out, at_risk(out, files), warn)
    # The lists come first, in case of a kill.
    listed = {REPORT_LISTING: json.dumps(sorted(earlier | files.keys())).encode()} | with_checksums(out, files)
    if out.local:
        replace_files(out.local, listed, str(out))
    else:
        for name, content in listed.items():
            out.write(name, content)
    for stale in filter(known.get, earlier - files.keys()):
        out.delete(stale)
    out.write_json(REPORT_LISTING, list(files))


def report_files(out: Folder) -> list[str]:
    remedy = f"Delete the report in {out}, or name another --out."
    return read_document(out, REPORT_LISTING, RootModel[list[str]], remedy)
