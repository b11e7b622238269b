import io
import json
import re
import shutil
import sys
from pathlib import Path
from statistics import fmean, stdev

import pytest
from rich.console import Console

import orchestration
from orchestration import InputError, TrainingFailed
from orchestration.cli import main
from orchestration.config.layers import Layer, override_layer
from orchestration.config.resolve import load_config, resolve
from orchestration.console.terminal import Terminal
from orchestration.studies.compare.entries import plan_entries
from orchestration.tracking.tracker import Tracker
from tests.commands import arm, last_checkpoint, tiny_words
from tests.image_files import png, write_file
from tests.tiny import TINY, assert_identical

SMALLER = {"data.classes": 4, "data.tasks": 2, "train.epochs": 1}
SMALL = TINY | SMALLER
PAIR = ["linear-probe/digits", "nearest-mean/digits"]


@pytest.fixture(autouse=True)
def _without_figures_or_mlflow(monkeypatch):
    """Other tests cover them, and they take longer than these runs."""
    for drawing in ("draw_comparisons", "draw_close_up"):
        monkeypatch.setattr(f"orchestration.reporting.page.{drawing}", lambda *_, **__: None)
    for call in ("sync", "attach", "load_library"):
        monkeypatch.setattr(Tracker, call, lambda *_, **__: None)


def compare(recipes, changes=None, **arguments):
    return orchestration.compare(recipes, SMALL | (changes or {}), name="c", no_ray=True, **arguments)


def rows_of(result):
    return {row[0]: dict(zip(result["headings"], row, strict=True)) for row in result["rows"]}


def read(trial, file="results.json"):
    return json.loads(Path("runs/c/trials", trial, file).read_text())


def trained(capsys):
    return {line.split()[0] for line in capsys.readouterr().out.splitlines() if " task 2/2 " in line}


def stored_files():
    return {file: file.read_bytes() for file in Path("runs/c").rglob("*") if file.is_file()}


def test_each_recipe_trains_as_it_would_alone_and_differences_are_paired_by_seed(monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    words = ["cpg/digits", "method.eta=0.5", "--seeds", "1,2", "nearest-mean", *tiny_words(SMALLER)]
    with pytest.raises(SystemExit, match="0"):
        main(["compare", *words, "--name", "c", "--no-ray"])
    assert "runs/c/report/report.html" in capsys.readouterr().out
    orchestration.run("cpg/digits", SMALL | {"seed": 2, "method.eta": 0.5}, name="alone", no_ray=True)
    assert_identical(last_checkpoint("runs/c/trials/cpg,seed=2"), last_checkpoint("runs/alone"))

    capsys.readouterr()
    rows = rows_of(orchestration.resume("c"))
    assert not trained(capsys)
    cpg, frozen = ([read(f"{recipe},seed={seed}") for seed in (1, 2)] for recipe in ("cpg", "nearest-mean"))
    assert cpg[0]["tasks"] == frozen[0]["tasks"] != cpg[1]["tasks"] == frozen[1]["tasks"]
    for heading, key in (("accuracy − cpg", "final_accuracy"), ("forgetting − cpg", "forgetting")):
        gaps = [ours[key] - theirs[key] for ours, theirs in zip(frozen, cpg, strict=True)]
        assert rows["nearest-mean"][heading] == f"{fmean(gaps):+.2f} ± {stdev(gaps):.2f}"
    assert rows["cpg"]["trained parameters (thousands)"] == f"{cpg[0]['trained_parameters'] / 1000:.2f}"
    assert rows["cpg"]["stored state (MB)"] == f"{cpg[0]['state_bytes'] / 1e6:.2f}"
    assert all(float(row["prediction (ms/image)"]) > 0 for row in rows.values())
    run = next(run for run in orchestration.resume("c")["runs"] if (run["recipe"], run["seed"]) == ("cpg", 1))
    assert 0 < run["training_seconds"] < sum(cpg[0]["seconds"])

    assert [row["position"] for row in orchestration.status() if row["name"] == "c"] == ["4 of 4 trials"]
    page = orchestration.report("c")
    assert page.with_name("comparison.csv").read_text() == Path("runs/c/report/comparison.csv").read_text()
    assert orchestration.export("c/cpg,seed=1", "model").is_dir()


def test_recipes_and_seeds_are_added_and_uneven_seeds_are_ranked_on_the_common_ones(capsys):
    compare(PAIR[:1], seeds=[1])
    capsys.readouterr()
    result = compare(PAIR[1:], seeds=[2], baseline="nearest-mean/digits")
    assert trained(capsys) == {"nearest-mean,seed=1", "nearest-mean,seed=2"}
    rows, (probe, frozen) = rows_of(result), (read(f"{r},seed=1") for r in ("linear-probe", "nearest-mean"))
    gap = probe["final_accuracy"] - frozen["final_accuracy"]
    assert rows["linear-probe"]["accuracy − nearest-mean"] == f"{gap:+.2f}"
    assert rows["nearest-mean"]["accuracy on seed 1"] == f"{frozen['final_accuracy']:.2f}"
    assert next(iter(rows)) == ("linear-probe" if gap >= 0 else "nearest-mean")
    assert "different seeds" in result["caption"]

    assert "different seeds" not in compare(PAIR, seeds=[2])["caption"]
    assert trained(capsys) == {"linear-probe,seed=2"}


def test_the_latex_table_keeps_its_chosen_columns_and_a_file_keeps_its_own_name(capsys):
    Path("l2p.yaml").write_text("extends: nearest-mean/digits")
    compare(["simplecil/digits", "l2p.yaml"])
    capsys.readouterr()
    latex = compare(["simplecil/digits"], columns=["Stored state", "seeds"])["latex"]
    assert not trained(capsys)
    assert [line.split(" & ")[::2] for line in latex.splitlines() if " & " in line] == [
        ["Method", r"Seeds \\"],
        ["SimpleCIL", r"1 \\"],
        ["l2p", r"1 \\"],
    ]
    assert "in 2 tasks" in latex
    assert orchestration.report("c").with_name("comparison.tex").read_text() == latex


def test_what_would_change_a_comparison_is_refused_and_one_recipe_can_be_redone_or_deleted(capsys):
    compare(PAIR)
    before = stored_files()
    for recipes, changes, arguments, message in [
        (["l2p/digits"], {"data.train_per_class": 6}, {}, "data.train_per_class: 7 and 6"),
        (["l2p/digits"], {"backbone.image_size": 64}, {}, "must share their backbone"),
        (["l2p/digits"], {}, {"budget": 2}, "search budget of 0"),
        (PAIR, {"train.lr": 0.5}, {}, "train.lr: 0.01 -> 0.5"),
        (PAIR[:1], {"data.train_per_class": 6}, {"overwrite": True}, "must share their data"),
        (PAIR, {"data.tasks": 5}, {"overwrite": True}, "data.tasks is 5"),
    ]:
        with pytest.raises(InputError, match=message):
            compare(recipes, changes, **arguments)
    assert stored_files() == before

    capsys.readouterr()
    assert len(compare(PAIR[:1], {"train.lr": 0.5}, overwrite=True)["rows"]) == 2
    assert trained(capsys) == {"linear-probe,seed=2024"}
    assert read("linear-probe,seed=2024", "record.json")["config"]["train"]["lr"] == 0.5

    orchestration.delete("c/linear-probe")
    assert [folder.name for folder in Path("runs/c/trials").iterdir()] == ["nearest-mean,seed=2024"]
    assert list(rows_of(orchestration.resume("c"))) == ["nearest-mean"]
    orchestration.delete("c/nearest-mean")
    assert not Path("runs/c").exists()


def test_a_recipe_cannot_be_added_once_the_images_have_changed():
    for label in "abcd":
        for number in range(3):
            write_file(f"photos/{label}/{number}.png", png(f"{label}{number}"))
    compare(PAIR[:1], {"data.source": "photos"})
    write_file("photos/a/0.png", png("another"))
    with pytest.raises(InputError, match="gives them different images"):
        compare(PAIR[1:], {"data.source": "photos"})


def test_a_failed_recipe_costs_no_other_and_is_resumed(capsys):
    Path("mine.yaml").write_text("extends: cpg/digits\nmethod.name: tests.faulty:Faulty")
    arm("crash-2-1")
    with pytest.raises(TrainingFailed, match=r"mine,seed=2024: .*a bug in the method"):
        compare(["mine.yaml", "nearest-mean"])
    assert trained(capsys) == {"nearest-mean,seed=2024"}
    assert [row["state"] for row in orchestration.status("c")] == ["failed", "finished"]
    assert {row["seeds"] for row in rows_of(orchestration.resume("c")).values()} == {"1"}
    assert "resuming at task 2" in capsys.readouterr().out
    assert "| mine " in Path("runs/c/report/results.md").read_text()


def test_a_budget_chooses_on_validation_images_and_then_trains_on_all(capsys):
    Path("mine.yaml").write_text("extends: cpg/digits\nmethod.name: tests.faulty:Faulty\ntrain.lr: 0.1")
    arm("nan-1-1")
    result = compare(["mine.yaml", "linear-probe"], {"classifier": "own"}, seeds=[3], budget=2)
    states = {row["name"]: row["state"] for row in orchestration.status("c")}
    assert sorted(states.values()) == ["finished"] * 5 + ["stopped"]
    (survivor,) = (lr for lr in (0.1, 0.3) if states[f"mine,search,lr={lr},seed=3"] == "finished")
    assert result["chosen"]["mine"] == {"train.lr": survivor}

    scores = {lr: read(f"linear-probe,search,lr={lr},seed=3")["validation"]["final_accuracy"] for lr in (0.01, 0.03)}
    final = read("linear-probe,seed=3", "record.json")["config"]
    assert scores[final["train"]["lr"]] == max(scores.values()) and final["data"]["validation"] == 0

    capsys.readouterr()
    assert orchestration.resume("c") == result and not trained(capsys)
    assert len(orchestration.report("c").with_name("results.csv").read_text().splitlines()) == 3


def test_a_search_goes_on_to_the_same_points_after_a_break():
    search = {"points": 2, "per_round": 1, "space": {"train.lr": {"low": 1e-3, "high": 1, "log": True}}}
    chosen = compare(PAIR[:1], search=search)["chosen"]
    record = json.loads((file := Path("runs/c/record.json")).read_text())
    names = [trial["name"] for trial in record["trials"]]
    for name in names[1:]:
        shutil.rmtree(f"runs/c/trials/{name}")
    record["trials"], entry = record["trials"][:1], record["entries"][0]
    entry |= {"rounds": entry["rounds"][:1], "chosen": None}
    file.write_text(json.dumps(record))
    assert orchestration.resume("c")["chosen"] == chosen
    assert [row["name"] for row in orchestration.status("c")] == names and len(names) == 3


def test_a_narrow_terminal_gets_the_table_in_parts_with_every_figure_whole():
    headings = ["recipe", *(f"average incremental accuracy {column}" for column in range(10))]
    figures = [f"+{column}1.67 ± 17.07" for column in range(10)]
    with Terminal() as terminal:
        terminal.console = Console(file=io.StringIO(), force_terminal=True, width=80)
        terminal.wide_table(headings, [["nearest-mean", *figures]])
        lines = [line for line in terminal.console.file.getvalue().splitlines() if "nearest-mean" in line]
    assert len(lines) > 1 and re.findall(r"\S+ ± \S+", " ".join(lines)) == figures


def test_each_recipe_searches_the_keys_that_it_has():
    search = {"points": 3, "space": {"method.eta": [1, 0.9], "train.lr": [0.1, 0.2]}}
    entries = plan_entries(["cpg/digits", "l2p"], Layer({}), None, search)
    assert [(list(e.search.space), e.budget) for e in entries] == [(["method.eta", "train.lr"], 3), (["train.lr"], 3)]


def test_on_a_papers_benchmark_data_and_backbone_are_shared_and_training_is_each_papers_own():
    names = ["cpg/imagenet-r-10", "linear-probe/imagenet-r-10", "cpg-dino/imagenet-r-10"]
    entries = plan_entries(names, override_layer([]), None, None)
    cpg, probe, dino = (resolve([Layer(entry.settings)]) for entry in entries)
    own = load_config(names[1])
    assert (probe.data, probe.backbone) == (cpg.data, cpg.backbone)
    assert own.data != cpg.data and own.backbone != cpg.backbone
    assert (probe.train, probe.method, probe.images) == (own.train, own.method, own.images)
    assert [entry.needs_own_backbone for entry in entries] == [False, False, True]
    assert dino.backbone.name.endswith("dino")


@pytest.mark.parametrize(
    ("recipes", "changes", "arguments", "message"),
    [
        ([], {}, {}, "Name the recipes"),
        (["l2p", "cpg"], {}, {}, "needs a benchmark"),
        (["cpg/digits", "cpg"], {}, {}, "Two recipes are called cpg"),
        (["cpg/digits", "l2p/imagenet-r-10"], {}, {}, "must share their data"),
        (PAIR, {"method.name": "cpg"}, {}, "the same method"),
        (PAIR, {"method.eta": 1}, {}, "method.eta is not a setting"),
        (PAIR, {"ridge.width": 9}, {}, "would be ignored"),
        (PAIR, {"seed": 1}, {"seeds": [2]}, "given twice"),
        (PAIR, {}, {"seeds": ["x"]}, "seed is 'x'"),
        (PAIR, {}, {"baseline": "cpg"}, "the recipes are linear-probe, nearest-mean"),
        (PAIR, {}, {"columns": ["forgeting"]}, "Did you mean forgetting"),
        (PAIR, {}, {"columns": ["seeds", "Seeds"]}, "seeds twice"),
        (PAIR, {}, {"columns": []}, "--columns is empty"),
        (PAIR, {}, {"budget": 0}, "from 2 to"),
        (PAIR, {}, {"search": {"space": {"data.validation": [0.1, 0.2]}}}, "cannot search data.validation"),
        (PAIR, {}, {"search": {"space": {"method.eta": [1, 0.5]}}}, "none of these recipes"),
        (PAIR, {}, {"search": {"points": 3}}, "space"),
    ],
)
def test_bad_input_is_refused_before_anything_is_stored(recipes, changes, arguments, message):
    with pytest.raises(InputError, match=message):
        compare(recipes, changes, **arguments)
    assert not Path("runs/c").exists()
