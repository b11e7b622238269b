"""Writes a report: one self-contained page, with its tables and figures as files beside it."""

from collections.abc import Callable, Sequence

from orchestration.console.formats import csv_table, latex_table, markdown_table
from orchestration.console.progress_bar import ProgressBar
from orchestration.reporting.close_up import draw_close_up
from orchestration.reporting.comparisons import draw_comparisons
from orchestration.reporting.drawing import Gallery
from orchestration.reporting.files import rendered, replace_report
from orchestration.reporting.groups import gather
from orchestration.reporting.tables import Table, report_tables
from orchestration.storage.folder import Folder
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
    sequences = [group for group in groups if group.is_sequence]  # a single task has nothing to forget
    if sequences:
        draw_comparisons(comparisons, groups)
    if len(sequences) > _MOST_CLOSE_UPS:
        notes.append(f"Only the first {_MOST_CLOSE_UPS} groups are looked into. Report on fewer runs to see others.")
    with ProgressBar() as bar:
        for number, group in enumerate(sequences[:_MOST_CLOSE_UPS], start=1):
            bar("Replaying the runs", number - 1, min(len(sequences), _MOST_CLOSE_UPS))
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
    page = rendered(
        "page.html", title=title, notes=notes, tables=tables, comparisons=comparisons.pictures, close_ups=close_ups
    )
    replace_report(out, files | {REPORT_PAGE: page}, warn)
    return tables, notes
