"""Writes a report: one self-contained page, with its tables and figures as files beside it."""

import base64
import json
from collections.abc import Callable, Sequence
from pathlib import Path

import jinja2
from pydantic import RootModel

from cl_core.errors import InputError
from orchestration.console.formats import csv_table, latex_table, markdown_table
from orchestration.console.progress_bar import ProgressBar
from orchestration.reporting.close_up import draw_close_up
from orchestration.reporting.comparisons import draw_comparisons
from orchestration.reporting.drawing import Gallery
from orchestration.reporting.groups import gather
from orchestration.reporting.tables import Table, report_tables
from orchestration.storage.documents import read_document
from orchestration.storage.folder import Folder
from orchestration.storage.generated import REPORT_LISTING, at_risk, keep_copies, unchanged, with_checksums
from orchestration.storage.outputs import replace_files
from orchestration.storage.record import REPORT_PAGE

_MOST_CLOSE_UPS = 6


def write_report(
    title: str,
    runs: list[Folder],
    out: Folder,
    leading: Sequence[Table] = (),
    warn: Callable[[str], None] | None = None,
) -> tuple[list[Table], list[str]]:
    """Write the report, and return its tables and notes. The files of an earlier report in `out` are replaced."""
    groups, notes = gather(runs)
    tables, comparisons, close_ups = [*leading, *report_tables(groups)], Gallery(), []
    draw_comparisons(comparisons, groups)
    if len(groups) > _MOST_CLOSE_UPS:
        notes.append(f"Only the first {_MOST_CLOSE_UPS} groups are looked into. Report on fewer runs to see others.")
    with ProgressBar() as bar:
        for number, group in enumerate(groups[:_MOST_CLOSE_UPS], start=1):
            bar("Replaying the runs", number - 1, min(len(groups), _MOST_CLOSE_UPS))
            draw_close_up(gallery := Gallery(), group.runs[0], str(number), notes.append)
            close_ups.append((f"{number}. {group.label}, seed {group.runs[0].seed}", gallery.pictures))

    files = {}
    for table in tables:
        for ending, write in (("md", markdown_table), ("csv", csv_table), ("tex", latex_table)):
            files[f"{table.name}.{ending}"] = write(table.headings, table.rows).encode()
        if table.latex:
            files[f"{table.name}.tex"] = table.latex.encode()
    for picture in comparisons.pictures + [picture for _, pictures in close_ups for picture in pictures]:
        files |= {f"{picture.name}.png": picture.png, f"{picture.name}.pdf": picture.pdf}
    templates = jinja2.Environment(autoescape=True)
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    page = templates.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8"))
    content = page.render(
        title=title, notes=notes, tables=tables, comparisons=comparisons.pictures, close_ups=close_ups
    )
    replace_report(out, files | {REPORT_PAGE: content.encode()}, warn)
    return tables, notes


def replace_report(out: Folder, files: dict[str, bytes], warn: Callable[[str], None] | None = None) -> None:
    """Replace an earlier report's files, but none that the user has put there or edited.

    With `warn`, for a folder that the user cannot choose, such a file is kept under another name instead.
    """
    earlier, known = set(report_files(out) if out.has(REPORT_LISTING) else ()), unchanged(out)
    if theirs := at_risk(out, files):
        if warn is None:
            problem = "was edited since the last report" if theirs[0] in known else "is not from a report"
            raise InputError(f"{out / theirs[0]} {problem}, and would be overwritten. Move it, or name another --out.")
        keep_copies(out, theirs, warn)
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
