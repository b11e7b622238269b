"""A comparison's table for a paper, from given results."""

import shutil
import subprocess
from pathlib import Path

import pytest

from orchestration.config.layers import override_layer
from orchestration.console.formats import latex_table
from orchestration.reporting.columns import COLUMNS
from orchestration.reporting.ranking import Ranking
from orchestration.storage.record_types import ComparisonRecord, ListedTrial
from orchestration.storage.store import Store
from orchestration.studies.compare.entries import plan_entries

AWKWARD = r"[a]_b & 50% #1 {x} \input $y$ ~^<>|" + '"`--é中'
SCORES = {"coda-prompt": [(86, 2), (88, 4)], "l2p": [(83, 3), (84, 3)], "clip-cpg": [(80, 7), (81, 8)]}
"""By seed, the final accuracy and the forgetting."""
TRAINED, UNTRAINED = {"steps": [7, 0], "precision": "float32"}, {"steps": [0, 0], "precision": "bf16"}


@pytest.fixture
def latex_of(monkeypatch):
    def table(scores, overrides=(), columns=None):
        entries = plan_entries(list(scores), override_layer(overrides), None, None, "cifar100-10")
        trials, results = [], {}
        for entry, runs in zip(entries, scores.values(), strict=True):
            for seed, (accuracy, forgetting) in enumerate(runs, start=1):
                name = f"run{len(trials)}"
                trials.append(ListedTrial(name=name, values={"recipe": entry.label, "seed": seed, "search": False}))
                results[name] = {"final_accuracy": accuracy, "forgetting": forgetting, "tasks": [[]] * 10}
                results[name] |= UNTRAINED if entry.label in ("frozen", "simplecil") else TRAINED
        costs = {"trained_parameters": 1000, "state_bytes": 10**6, "seconds": [1], "workers": 1}
        for reader, result in {
            "read_results": lambda folder: results[folder.parts[-1]] | costs | {"average_incremental_accuracy": 90},
            "read_progress": lambda _: {"evaluation_seconds": 0},
            "read_prediction_seconds": lambda _: None,
        }.items():
            monkeypatch.setattr(f"orchestration.reporting.ranking.{reader}", result)
        own = {"entries": entries, "trials": trials, "baseline": entries[0].label, "columns": columns}
        return Ranking(ComparisonRecord.new(git_commit=None, versions={}, **own), Store().folder("c")).table().latex

    return table


def rows(latex):
    return [line.removesuffix(r" \\").split(" & ") for line in latex.splitlines() if line.endswith(r"\\")]


def test_the_best_of_each_chosen_column_is_bold_and_so_are_its_ties(latex_of):
    assert rows(latex_of(SCORES, columns=["forgetting", "final_accuracy", "accuracy_difference"])) == [
        ["Method", r"Forgetting $\downarrow$", r"Final acc. $\uparrow$", "Acc. $-$ CODA-Prompt"],
        ["CODA-Prompt", r"\textbf{3.00 $\pm$ 1.41}", r"\textbf{87.00 $\pm$ 1.41}", "--"],
        ["L2P", r"\textbf{3.00 $\pm$ 0.00}", r"83.50 $\pm$ 0.71", r"$-$3.50 $\pm$ 0.71"],
        ["CLIP-CPG", r"7.50 $\pm$ 0.71", r"80.50 $\pm$ 0.71", r"$-$6.50 $\pm$ 0.71"],
    ]


def test_with_uneven_seeds_only_the_common_ones_decide_what_is_bold(latex_of):
    latex = latex_of({"l2p": [(80, 1), (90, 1)], "graft": [(81, 1)]}, columns=["final_accuracy"])
    assert rows(latex)[1:] == [["Graft", "1", r"\textbf{81.00}", "81.00"], ["L2P", "2", "80.00", r"85.00 $\pm$ 7.07"]]
    assert "seeds, which differ between methods" in latex


def test_the_caption_gives_what_all_share_and_names_what_differs(latex_of):
    pilot = latex_of({name: SCORES[name] for name in ("coda-prompt", "l2p")}, ["footing=pilot"])
    for fact in (
        "CIFAR-100 in 10 tasks, with PILOT's class order.",
        r"augreg\_in21k\_ft\_in1k at 224 pixels.",
        "a bicubic resize of the short side to 256, a centre crop and no normalisation.",
        r"bilinear crop of at least 5\%, flip.",
        "Each method's own: training length.",
        "over seeds 1, 2.",
    ):
        assert fact in pilot

    common = latex_of(SCORES, ["footing=common", "data.source=/home/me/birds", "data.train_per_class=30"])
    for fact in (
        "on birds (up to 30 training images a class)",
        "for CLIP-CPG, open",
        "20 epochs a task in batches of 128",
    ):
        assert fact in common
    assert "Each method's own" not in common


def test_the_caption_names_a_classifier_or_precision_that_is_not_the_others(latex_of):
    scores = dict.fromkeys(["frozen", "l2p", "ease"], SCORES["l2p"])
    latex = latex_of(scores, ["footing=common"])
    assert "Classifier: the method's own; for Frozen, a Gaussian classifier on features of up to 3 blocks" in latex
    assert "Precision: float32; for Frozen, bf16." in latex
    del scores["ease"], scores["frozen"]
    assert "Classifier: ridge regression on the final features." in latex_of(scores, ["classifier=ridge"])


def test_the_caption_describes_only_training_that_took_place(latex_of):
    untrained = latex_of(dict.fromkeys(["frozen", "simplecil"], SCORES["l2p"]), ["footing=pilot"])
    assert "No gradient steps: Frozen, SimpleCIL." in untrained
    assert "ugmentation" not in untrained and "raining length" not in untrained
    mixed = latex_of(dict.fromkeys(["simplecil", "cpg"], SCORES["l2p"]), ["footing=pilot"])
    assert "Training length: 100 epochs a task in batches of 360. No gradient steps: SimpleCIL." in mixed


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_tables_compile_without_packages_whatever_the_users_names(latex_of):
    Path(file := f"{AWKWARD}.yaml").write_text("extends: l2p/cifar100-10")
    table = latex_of({file: [(1, 1), (2, 2)]} | SCORES, {"data.source": f"/data/{AWKWARD}\n\n"}, list(COLUMNS))
    letters = latex_table(["text"], [["".join(map(chr, range(start, start + 16)))] for start in range(0, 0x400, 16)])
    body = rf"\listoftables {latex_of(SCORES)}{table}{letters}"
    Path("paper.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "paper.tex"]
    compiled = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    assert compiled.returncode == 0, compiled.stdout[-2000:]
