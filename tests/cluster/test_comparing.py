"""A comparison's life on two nodes with S3: made, added to, redone and deleted from a third host."""

import csv

import pytest

import orchestration
from tests.cluster.user import ask_mlflow
from tests.commands import tiny_words
from tests.tiny import TINY

pytestmark = pytest.mark.soak
SETTINGS = {"train.precision": "float64", "data.classes": 4, "data.tasks": 2}
FIGURES = ["recipe", "final accuracy", "forgetting", "accuracy − cpg", "forgetting − cpg"]
_RUN_NAMES = """
import sys, mlflow
client = mlflow.MlflowClient(sys.argv[1])
print(*(run.info.run_name for run in client.search_runs([client.get_experiment_by_name("perennial").experiment_id])))
"""


def test_a_comparison_gives_the_local_table_and_can_be_added_to_redone_and_deleted(cluster, network):
    user, bucket = cluster.user, network.folder / "s3/bucket"
    table = user.project / "cluster-results/c/report/comparison.csv"

    def compare(*words):
        output = user.run("perennial", "compare", *words, *tiny_words(SETTINGS), "--name", "c")
        return {line.split()[0] for line in output.splitlines() if " task 2/2 " in line}

    def tracked():
        return sorted(ask_mlflow(cluster.head, _RUN_NAMES).split())

    assert compare("cpg/digits", "--seeds", "1,2") == {"cpg,seed=1", "cpg,seed=2"}
    assert compare("l2p/digits") == {"l2p,seed=1", "l2p,seed=2"}
    table.unlink()
    assert compare("l2p/digits", "--seeds", "1,2", "--overwrite") == {"l2p,seed=1", "l2p,seed=2"}
    here = orchestration.compare(["cpg/digits", "l2p"], TINY | SETTINGS, seeds=[1, 2], no_ray=True)
    with table.open(encoding="utf-8-sig") as file:
        found = [[row[name] for name in FIGURES] for row in csv.DictReader(file)]
    assert found == [[row[here["headings"].index(name)] for name in FIGURES] for row in here["rows"]]
    assert tracked() == ["c", "cpg,seed=1", "cpg,seed=2", "l2p,seed=1", "l2p,seed=2"]

    user.run("perennial", "delete", "c/l2p")
    assert tracked() == ["c", "cpg,seed=1", "cpg,seed=2"]
    assert {folder.name for folder in bucket.glob("**/c/trials/*")} == {"cpg,seed=1", "cpg,seed=2"}
    user.run("perennial", "delete", "c")
    assert tracked() == []
    assert not list(bucket.glob("**/c/*"))
