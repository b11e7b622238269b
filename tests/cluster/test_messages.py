"""What passes between the user's machine, the head and a job. Nothing here starts Ray."""

import io
import json
import sys
import tarfile

import pytest
from pydantic import TypeAdapter

from cl_core.errors import InputError
from orchestration.cluster.bundle import make_bundle
from orchestration.cluster.file import ClusterFile
from orchestration.cluster.messages import REQUEST, Outcome, Request, add_files, extract, unpack
from orchestration.cluster.remote import Remote
from orchestration.storage.study_types import Cell, Entry, PaperTable, Range, Search
from orchestration.studies.plans import ComparePlan, Plan, ReproducePlan, ResumePlan, RunPlan, SweepPlan, SweepResult
from tests.shared_data import ROOT

SETTINGS = {"method.name": "cpg", "train.lr": "1e-3", "seed": 1}
CELL = Cell(name="cpg,digits", settings=SETTINGS, runs={"cpg,digits,seed=2": 2})
SEARCH = Search(space={"method.eta": Range(low=0.5, high=1.0), "method.name": ["cpg", "mine:Mine"]})
ENTRY = Entry(label="cpg", settings=SETTINGS, needs_own_backbone=False, budget=16, search=SEARCH)


@pytest.fixture(params=["with tar filters", "without"])
def _either_python(request, monkeypatch):
    if request.param == "without":  # as in Python 3.11.2
        original = tarfile.TarFile.extractall
        monkeypatch.delattr(tarfile, "data_filter", raising=False)
        monkeypatch.setattr(tarfile.TarFile, "extractall", lambda tar, path, members=None: original(tar, path, members))


@pytest.mark.usefixtures("_either_python")
@pytest.mark.parametrize(
    "plan",
    [
        RunPlan(settings=SETTINGS),
        SweepPlan(settings=SETTINGS, grid={"seed": [1, 2]}, search=SEARCH, stop_after=[2]),
        ReproducePlan(table=PaperTable(item="t", rows=[], benchmarks=[], laptop=True, changed=[], cells=[CELL])),
        ComparePlan(entries=[ENTRY], seeds=[1], overwrite=True),
        ResumePlan(overrides={"workers": "2"}),
    ],
    ids=lambda plan: plan.command,
)
def test_a_bundle_brings_the_code_the_request_and_the_plan(plan):
    request = Request(name="a", storage=None, flags=[], home="/home/user")
    files = unpack(make_bundle(request, plan, []))
    sent = json.loads(files[REQUEST])
    assert (Request.model_validate(sent), TypeAdapter(Plan).validate_python(sent)) == (request, plan)
    assert files["orchestration/execute.py"] == (ROOT / "orchestration/execute.py").read_bytes()


def test_a_searched_method_is_among_those_whose_code_is_sent():
    assert "mine:Mine" in SweepPlan(settings=SETTINGS, grid={"seed": [1]}, search=SEARCH, stop_after=[]).methods()


@pytest.mark.usefixtures("_either_python")
@pytest.mark.parametrize("entry", ["file", "link"])
def test_an_archive_cannot_reach_outside_its_folder(entry, tmp_path):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        if entry == "link":
            link = tarfile.TarInfo("up")
            link.type, link.linkname = tarfile.SYMTYPE, ".."
            tar.addfile(link)
        add_files(tar, {"up/outside" if entry == "link" else "../outside": b"text"})
    with pytest.raises(tarfile.TarError):
        extract(archive.getvalue(), tmp_path / "inside")
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize("result", [SweepResult([{"trial": "a"}], None), {"final_accuracy": 1.5}, {"rows": []}])
def test_a_result_comes_back_with_its_type(result):
    assert Outcome(**json.loads(json.dumps(Outcome(status=0, result=result).model_dump()))).result == result


def test_an_error_on_the_head_is_not_taken_for_a_cluster_that_is_down(tmp_path, monkeypatch):
    """The head runs here instead of over ssh, and fails because its home lacks what `ray up` makes."""
    monkeypatch.setattr("shutil.which", lambda program: program)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(
        Remote, "_on_head", lambda _, *words: [sys.executable, "-m", "orchestration.cluster.head", *words]
    )
    with pytest.raises(InputError, match=r"answered with an error \(FileNotFoundError"):
        Remote(ClusterFile(tmp_path / "cluster.yaml", "c", "head", [], {})).status(None)
