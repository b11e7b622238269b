import csv
import shutil
from pathlib import Path
from statistics import fmean, stdev

import pytest

import orchestration
from orchestration.console.formats import csv_table, latex_table, markdown_table
from orchestration.reporting.groups import gather, run_folders
from orchestration.storage.record import RECORD
from orchestration.storage.store import Store
from tests.browser import browser_page
from tests.commands import Tracked
from tests.digit_folders import NAMES, ON_FOLDERS, write_digits
from tests.tiny import TINY


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    changes = ON_FOLDERS | {"data.source": write_digits(folder / "photos", NAMES[:4]), "data.tasks": 2}
    changes |= {"train.evaluate_steps": 1}
    where = {"storage": folder / "runs", "no_ray": True}
    sweep = orchestration.sweep("cpg/digits", changes, grid={"method.eta": [1, 0.5]}, seeds=[1, 2], name="<i>", **where)
    orchestration.run("vpt/digits", changes | {"backbone.name": "vit_tiny_patch16_224"}, name="other", **where)
    page = orchestration.report(["<i>", "other"], out=folder / "out", storage=folder / "runs")
    return page, sweep.trials


def test_tables_hold_means_and_deviations_over_seeds_and_errors_add_up(reported):
    page, trials = reported
    rows, accuracies = read_csv(page.with_name("results.csv")), [trial["final_accuracy"] for trial in trials[:2]]
    assert [(row["method"], row["seeds"]) for row in rows] == [("cpg eta=1", "2"), ("cpg eta=0.5", "2"), ("vpt", "1")]
    assert rows[0]["final accuracy"] == f"{fmean(accuracies):.2f} ± {stdev(accuracies):.2f}"
    parts = ("final accuracy", "wrong task", "wrong class within the task")
    assert sum(float(rows[2][part]) for part in parts) == pytest.approx(100, abs=0.02)
    prompts, heads = 12 * 8 * 192, 4 * 193
    assert (
        read_csv(page.with_name("costs.csv"))[2]["trained parameters (thousands)"] == f"{(prompts + heads) / 1e3:.2f}"
    )


def test_a_run_that_is_older_than_a_setting_is_grouped_as_if_it_had_the_default(reported, tmp_path):
    shutil.copytree(reported[0].parents[1] / "runs" / "<i>", tmp_path / "sweep")
    folders = run_folders(Store(tmp_path), ["sweep"])
    record = folders[0].read_json(RECORD)
    del record["config"]["train"]["drop_patches"], record["config"]["method"]["balance"]
    folders[0].write_json(RECORD, record)
    assert [(group.label, len(group.runs)) for group in gather(folders)[0]] == [("cpg eta=1", 2), ("cpg eta=0.5", 2)]


@pytest.mark.parametrize("unknown", [{"name": "later-method"}, {"later_setting": 1}])
def test_a_later_releases_run_is_a_group_of_its_own(unknown, reported, tmp_path):
    shutil.copytree(reported[0].parents[1] / "runs" / "<i>", tmp_path / "sweep")
    folders = run_folders(Store(tmp_path), ["sweep"])
    record = folders[0].read_json(RECORD)
    record["config"]["method"] |= unknown
    folders[0].write_json(RECORD, record)
    assert sorted(len(group.runs) for group in gather(folders)[0]) == [1, 1, 2]


def test_every_figure_is_a_png_and_a_pdf_and_mlflow_has_the_report(reported):
    folder = reported[0].parent
    close_up = {f"1-{name}" for name in ("matrix", "null-space", "drift", "usage", "coefficients", "similarity")}
    expected = {"accuracy", "errors", "recency-bias", "eta", "pretraining", "stability-gap"} | close_up
    assert expected <= {png.stem for png in folder.glob("*.png")} == {pdf.stem for pdf in folder.glob("*.pdf")}
    assert {"report.html", "results.tex", "eta.pdf"} <= Tracked(folder.parent / "runs").artifacts("other", "report-out")


def test_a_browser_shows_the_page_with_no_error_no_request_and_names_as_text(reported):
    with browser_page() as page:
        problems, requests = [], []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(reported[0].as_uri(), wait_until="networkidle")
        assert problems == []
        assert [url for url in requests if not url.startswith("data:")] == [reported[0].as_uri()]
        assert page.inner_text("h1") == "<i>, other"
        assert all(name in page.inner_text("body") for name in NAMES[:4])
        assert "different backbones (backbone.name)" in page.inner_text("body")
        assert page.locator("b, i").count() == 0
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 0).length") >= 12


def test_names_stay_text_in_markdown_csv_and_latex():
    from markdown_it import MarkdownIt

    rows = [[name, "-1.50 ± 0.20"] for name in ("<b>", "=1+1", "a_b%", "*x*|[y](z)")]
    html = MarkdownIt().enable("table").render(markdown_table(["name", "gap"], rows))
    assert [line for line in html.splitlines() if line.startswith("<td>")][::2] == [
        f"<td>{text}</td>" for text in ("&lt;b&gt;", "=1+1", "a_b%", "*x*|[y](z)")
    ]
    assert csv_table(["name", "gap"], rows).splitlines()[1:3] == ["<b>,-1.50 ± 0.20", "'=1+1,-1.50 ± 0.20"]
    assert latex_table(["name", "gap"], rows).splitlines()[4:7] == [
        rf"{text} & -1.50 $\pm$ 0.20 \\" for text in (r"\textless{}b\textgreater{}", "=1+1", r"a\_b\%")
    ]


def test_other_data_and_class_orders_are_flagged_and_never_averaged(runs):
    variants = {"a": {}, "again": {}, "sorted": {"data.class_order": "sorted"}, "fewer": {"data.train_per_class": 4}}
    for name, changes in variants.items():
        orchestration.run("nearest-mean/digits", TINY | changes, name=name, no_ray=True)
    groups, notes = gather(run_folders(Store(), list(variants)))
    assert [len(group.runs) for group in groups] == [1, 1, 1]
    assert [note.split(". ")[0] for note in notes] == [
        "again repeats another run with the same seed, and is counted once.",
        "These runs have different data (data.train_per_class)",
        "These runs have different class-order rules (data.class_order)",
    ]


def test_a_run_whose_data_is_gone_still_gets_its_report(reported, runs):
    shutil.copytree(reported[0].parents[1] / "runs/other", runs / "other")
    (photos := reported[0].parents[1] / "photos").rename("photos")
    try:
        page = orchestration.report("other").read_text()
    finally:
        Path("photos").rename(photos)
    assert "need its data" in page and "Why did it forget?" in page


def test_a_single_tasks_report_says_nothing_of_forgetting_and_replaces_no_file_of_the_users(runs):
    changes = ON_FOLDERS | {"data.source": write_digits("photos", NAMES[:2]), "data.tasks": 1}
    orchestration.run("cpg/digits", changes, name="a", no_ray=True)
    page = orchestration.report("a")
    assert page == Path("reports/a/report.html")
    assert list(read_csv(page.with_name("results.csv"))[0]) == ["method", "seeds", "final accuracy"]
    assert "forget" not in page.read_text() and not list(page.parent.glob("*.png"))

    assert orchestration.report("a") == page

    Path("paper").mkdir()
    Path("paper/results.tex").write_text("mine")
    with pytest.raises(orchestration.InputError, match="would be overwritten"):
        orchestration.report("a", out="paper")
    assert [file.read_text() for file in Path("paper").iterdir()] == ["mine"]
