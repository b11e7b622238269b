import json
from statistics import fmean

import pytest

import orchestration
from cl_core.models.backbone import Backbone
from orchestration import InputError
from orchestration.config.layers import Layer
from orchestration.studies.reproduce.cells import cell_name, comparison, plan_cells
from orchestration.studies.reproduce.papers import all_items, find_item
from tests.tiny import TINY

pytestmark = pytest.mark.usefixtures("runs")
SMALL = TINY | {"data.source": "digits", "data.tasks": 2, "train.epochs": 1}


@pytest.fixture
def without_figures(monkeypatch):
    """They are the report's, and take longer than these runs."""
    for drawing in ("draw_comparisons", "draw_close_up"):
        monkeypatch.setattr(f"orchestration.reporting.page.{drawing}", lambda *_: None)


def reproduce(item, **arguments):
    table = orchestration.reproduce(item, SMALL, no_ray=True, **arguments)
    return [dict(zip(table["headings"], row, strict=True)) for row in table["rows"]]


@pytest.mark.parametrize("name", all_items())
def test_every_cell_of_every_table_is_a_valid_recipe_with_its_papers_seeds(name):
    item = find_item(name)
    cells, seeds = plan_cells(item, Layer({}), None), 3 if name.startswith(("cpg", "evoprompt")) else 1
    assert {cell.name for cell in cells} == {cell_name(r, b) for r in item.rows for b in item.benchmarks}
    assert len({run for cell in cells for run in cell.runs}) == seeds * len(cells) > 0
    assert len({json.dumps(cell.settings, sort_keys=True) for cell in cells}) == len(cells)


@pytest.mark.usefixtures("without_figures")
def test_ours_stands_beside_the_published_figure_and_tables_share_their_runs(runs, capsys):
    (cpg,) = reproduce("cpg-table2", rows=["vpt-cpg"], benchmarks=["cifar100-10"])
    ours = [json.loads(file.read_text())["final_accuracy"] for file in runs.glob("paper-tables/trials/*/results.json")]
    assert (len(ours), cpg["seeds"], cpg["published accuracy"]) == (3, "3", "90.63 ± 0.44")
    assert cpg["accuracy"].startswith(f"{fmean(ours):.2f} ± ")
    output = capsys.readouterr().out
    assert f"{fmean(ours) - 90.63:+.2f}" in output
    assert "have their own backbone.name" in output
    assert "90.63" in (runs / "paper-tables/cpg-table2/report.html").read_text()

    again = reproduce("cpg-table3", rows=["MoE", "VPT-CPG"], benchmarks=["cifar100-10"], seeds=[2024])
    trained = {line.split()[0] for line in capsys.readouterr().out.splitlines() if " task 2/2 " in line}
    assert trained == {"cpg,cifar100-10,project_routers=false,project_experts=false,seed=2024"}
    assert [list(row.values())[:3] for row in again] == [
        row[:3] for row in orchestration.resume("paper-tables")["rows"]
    ]
    assert orchestration.status()[0]["position"] == "4 of 4 trials"


@pytest.mark.usefixtures("without_figures")
def test_one_pass_over_the_images_serves_all_of_ranpacs_untrained_rows(monkeypatch, tmp_path):
    monkeypatch.setenv("PERENNIAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("cl_core.models.cpu_kernels.NARROWEST", 0)  # the cache passes over so narrow a backbone
    passed, run_blocks = [], Backbone._run_blocks
    monkeypatch.setattr(Backbone, "_run_blocks", lambda *own: passed.append(len(own[1])) or run_blocks(*own))

    *narrow, wide = (row.name for row in find_item("ranpac-untrained").rows)
    table = orchestration.reproduce("ranpac-untrained", SMALL, rows=narrow, no_ray=True)
    orchestration.reproduce("ranpac-untrained", SMALL | {"method.width": 20}, rows=[wide], no_ray=True)

    assert sum(passed) == 6 * (7 + 5)
    assert table["headings"] == ["row", "benchmark", "seeds", "accuracy", "published accuracy", "gap", "forgetting"]
    assert [row[4] for row in table["rows"]] == ["-", "83.4", "87.0"]


def test_evoprompts_forgetting_gets_a_note_and_no_gap():
    item = find_item("evoprompt-table1").select(["EvoPrompt"], ["cifar100-10"], laptop=False)
    table = comparison(item, {"evoprompt,cifar100-10": [{"task_mean_accuracy": 88.0, "signed_forgetting": 6.5}]}, [])
    assert table.rows == [["EvoPrompt", "cifar100-10", "1", "88.00", "87.97 ± 0.30", "+0.03", "6.50", "2.60 ± 0.42"]]
    assert "Forgetting has no gap" in table.caption

    quoted = find_item("cpg-table2").select(["EvoPrompt", "L2P"], ["cifar100-10"], laptop=False)
    ours = {f"{method},cifar100-10": [{"final_accuracy": 88.0, "forgetting": 6.5}] for method in ("evoprompt", "l2p")}
    assert [row[-1] for row in comparison(quoted, ours, []).rows] == ["-", "-1.13"]


@pytest.mark.usefixtures("without_figures")
def test_the_laptop_table_has_no_published_column_and_a_dry_run_trains_nothing(runs):
    chosen = {"rows": ["NME-seq"], "laptop": True}
    estimates = reproduce("evoprompt-table1", dry_run=True, **chosen)
    assert [row["run"] for row in estimates] == [
        f"nearest-mean,cifar100-laptop,seed={seed}" for seed in (2024, 2025, 2026)
    ]
    assert not (runs / "laptop-tables").exists()

    (row,) = reproduce("evoprompt-table1", seeds=[2025], **chosen)
    assert list(row) == ["row", "benchmark", "seeds", "accuracy", "forgetting"]
    finished = [row["estimated minutes"] == "finished" for row in reproduce("evoprompt-table1", dry_run=True, **chosen)]
    assert finished == [False, True, False]


def test_a_cost_counts_every_pass_over_the_published_data(monkeypatch):
    monkeypatch.setattr("orchestration.studies.reproduce.cost._seconds_per_image", lambda config: (0.006, 0.003))
    table = orchestration.reproduce("cpg-table1", rows=["VPT-CPG"], benchmarks=["cifar100-10"], dry_run=True)
    seconds = 50_000 * 100 * 0.006 + (50_000 + 1_000 * sum(range(1, 11))) * 0.003
    assert [minutes for _, minutes in table["rows"]] == [f"{seconds / 60:.1f}"] * 3


@pytest.mark.parametrize(
    ("item", "arguments", "message"),
    [
        ("cpg-table-1", {}, "Did you mean cpg-table1"),
        ("cpg-table1", {}, "One data.source cannot serve cifar100 and domainnet"),
        ("cpg-table1", {"rows": ["CPG"]}, "not a row of cpg-table1"),
        ("cpg-table1", {"benchmarks": ["core50"]}, "They are: cifar100-10"),
        ("cpg-table1", {"benchmarks": ["cifar100-10"], "laptop": True}, "would be ignored"),
    ],
)
def test_an_unknown_table_row_or_benchmark_is_refused(item, arguments, message):
    with pytest.raises(InputError, match=message):
        reproduce(item, **arguments)
