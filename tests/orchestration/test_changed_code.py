"""Results of a user's method are never reused after its code has changed, unless the user says so."""

import importlib
import json
import sys
from pathlib import Path

import pytest

import orchestration
from orchestration import InputError
from orchestration.storage import provenance
from orchestration.storage.method_code import last_hashed, own_code_hash
from tests.tiny import TINY

METHOD = "mine.method:Mine"
SMALL = TINY | {"method.name": METHOD, "data.classes": 2, "data.tasks": 1, "train.epochs": 1}
FILES = {
    "mine/__init__.py": "",
    "mine/method.py": "import torch\nfrom cl_core.methods.contract import Method\nfrom .rates import RATE\n"
    "class Mine(Method): pass\ndef later():\n    import mine_lazy.deep\n",
    "mine/rates.py": "from mine_base import BASE\nRATE = BASE\n",
    "mine/unused.py": "",
    "mine_base.py": "BASE = 1\n",
    "mine_lazy/deep.py": "",
}


@pytest.fixture(autouse=True)
def _users_code(tmp_path, monkeypatch):
    for name, text in FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "mlflow", None)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("mine", "mine_base")]:
        del sys.modules[name]


def append(file, text="EDITED = 1\n"):
    Path(file).write_text(Path(file).read_text() + text)


def run(changes=None):
    return orchestration.run("nearest-mean/digits", SMALL | (changes or {}), name="a", no_ray=True)


@pytest.mark.parametrize("file", ["mine/method.py", "mine/rates.py", "mine_base.py", "mine_lazy/deep.py"])
def test_every_module_that_it_imports_counts(file):
    before = own_code_hash(METHOD)
    append(file, '"""Why."""  # and how\nif __name__ == "__main__":\n    print(1)\n')
    append("mine/unused.py")
    assert own_code_hash(METHOD) == before
    append(file)
    assert own_code_hash(METHOD) != before


def test_a_change_is_refused_until_it_is_accepted_and_the_next_one_again(capsys):
    results = run()
    for accept in (
        lambda: run({"accept_changed_code": True}),
        lambda: orchestration.resume("a", "accept_changed_code=1"),
    ):
        append("mine_base.py")
        for command in (run, lambda: orchestration.resume("a")):
            with pytest.raises(InputError, match="has changed since runs/a was started"):
                command()
        assert accept() == results and "has changed" in capsys.readouterr().out
        assert run() == results and "has changed" not in capsys.readouterr().out


def test_a_sweep_does_not_mix_trials_of_two_versions():
    def sweep(seed):
        orchestration.sweep(
            "nearest-mean/digits", SMALL | {"data.validation": 0.3}, seeds=[seed], name="s", no_ray=True
        )

    sweep(1)
    append("mine/rates.py")
    with pytest.raises(InputError, match="has changed since"):
        sweep(2)
    assert [path.name for path in Path("runs/s/trials").iterdir()] == ["seed=1"]


@pytest.mark.parametrize(("name", "overwrite"), [("a", True), ("b", False)])
def test_code_that_was_imported_before_an_edit_is_not_recorded_as_the_edited_code(name, overwrite):
    def anew():
        orchestration.run("nearest-mean/digits", SMALL, name=name, overwrite=overwrite, no_ray=True)

    run()
    append("mine/rates.py")
    importlib.reload(sys.modules["mine.method"])
    with pytest.raises(InputError, match=r"imported mine\.rates before the last edit"):
        anew()
    assert Path("runs/a/results.json").exists()
    importlib.reload(sys.modules["mine.rates"])
    anew()


def test_a_worker_that_starts_after_an_edit_refuses():
    run()
    append("mine/rates.py")
    last_hashed.clear()
    folder = orchestration.storage.store.Store().folder("a")
    with pytest.raises(InputError, match="has changed since"):
        provenance.require_recorded_data(folder, "digits", folder.read_json("record.json")["fingerprints"]["data"])


def test_an_earlier_releases_record_is_checked_too():
    run()
    record = json.loads(Path("runs/a/record.json").read_text())
    del record["fingerprints"]["own_code"]
    Path("runs/a/record.json").write_text(json.dumps(record))
    append("mine/method.py")
    with pytest.raises(InputError, match="has changed since"):
        run()


def test_an_upgrade_of_perennial_still_resumes(monkeypatch):
    results = run()
    monkeypatch.setattr(provenance, "method_source_hash", lambda _: "with upgraded base classes")
    assert run() == results
