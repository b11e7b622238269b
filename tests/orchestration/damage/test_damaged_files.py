"""Each stored file in turn is emptied, truncated, replaced by other JSON or deleted."""

import itertools
import json
import shutil
from pathlib import Path

import pytest

import orchestration
from orchestration import InputError
from orchestration.model.exported import ExportedModel
from orchestration.reporting.groups import gather, run_folders
from orchestration.reporting.tables import report_tables
from orchestration.storage.store import Store
from tests.orchestration.model.pictures import state
from tests.released.make_fixtures import HERE
from tests.tiny import assert_identical

DAMAGES = {
    "empty": lambda file: file.write_bytes(b""),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "a list": lambda file: file.write_text("[1]"),
    "another object": lambda file: file.write_text('{"a": 1}'),
    "missing": Path.unlink,
}
NOT_DERIVED = ["checkpoints/*", "live.json", "spectra.json", "accuracy_matrix.json", "001/weights.safetensors"]
NOT_DERIVED += ["shared/*/progress.json"]  # until a new trial needs it
NOT_DERIVED += ["tasks/*/.checksums.json"]  # those of spectra.json


def files_in(folder):
    return sorted(file for file in Path(folder).rglob("*") if file.is_file())


def each_damaged(files, intact, kinds_per_file=None):
    """Yield each file while it is damaged. With `kinds_per_file`, the kinds of damage take turns."""
    kinds = itertools.cycle(DAMAGES)
    for file in files:
        for kind in itertools.islice(kinds, kinds_per_file or len(DAMAGES)):
            print(f"{file}: {kind}")
            DAMAGES[kind](file)
            yield file
            shutil.copy(intact / file, file)


def contents(file):
    if file.name == "metrics.json":  # the method's own metrics of earlier tasks cannot be derived
        return {key: value for key, value in json.loads(file.read_text()).items() if "protected_rank" not in key}
    return json.loads(file.read_text()) if file.suffix == ".json" else file.read_bytes()


def test_no_damaged_file_costs_another_run_its_status_or_its_place_in_a_report(intact):
    before = {row["name"]: row for row in orchestration.status()}
    for file in each_damaged(files_in("runs/a") + files_in("runs/s"), intact):
        hit, other = ("a", "s") if file.parts[1] == "a" else ("s", "a")
        rows = {row["name"]: row for row in orchestration.status()}
        groups, notes = gather(run_folders(Store(), ["a", "s"]))
        report_tables(groups)
        assert rows[other] == before[other]
        if file.name in ("record.json", "results.json", "progress.json") and "shared" not in file.parts:
            is_unfinished = file.name == "results.json" and not file.exists()
            assert rows[hit]["state"] == ("interrupted" if is_unfinished else "damaged")
            assert is_unfinished or any(str(file) in note for note in notes)
            assert len(groups) == (1 if file == Path("runs/s/record.json") else 2)
        else:
            assert rows == before and len(groups) == 3


@pytest.mark.parametrize("name", ["a", "s"])
def test_resume_rebuilds_every_file_that_can_be_derived(name, intact):
    results = {file: contents(file) for file in Path("runs").rglob("results.json")}
    files = [file for file in files_in(f"runs/{name}") if "eta=0.5,seed=2024" not in file.parts]
    for file in each_damaged(files, intact, kinds_per_file=1):
        if file.name == "record.json":
            with pytest.raises(InputError, match=f"{file} is (damaged|missing)"):
                orchestration.resume(name)
            continue
        orchestration.resume(name)
        assert {file: contents(file) for file in results} == results
        if not any(map(file.match, NOT_DERIVED)):
            assert contents(file) == contents(intact / file)


def test_export_refuses_a_damaged_model_and_leaves_nothing(intact):
    for file in each_damaged(files_in("runs/a/model"), intact):
        with pytest.raises(InputError, match=f"{file} is .*perennial resume a"):
            orchestration.export("a", "out")
        assert not [*Path().glob("out"), *Path().glob(".perennial*")]


def test_results_are_kept_when_the_checkpoint_is_gone_too(capsys):
    results = contents(Path("runs/a/results.json"))
    shutil.rmtree("runs/a/model")
    shutil.rmtree("runs/a/checkpoints")
    assert orchestration.resume("a") == results
    assert "and so is the last checkpoint" in capsys.readouterr().out


def test_a_released_runs_model_is_rebuilt_with_its_tensors():
    shutil.copytree(released := HERE / "stored/runs/finished", "runs/old")
    DAMAGES["truncated"](Path("runs/old/model/state.safetensors"))
    with pytest.raises(InputError, match=r"state\.safetensors is damaged"):
        orchestration.export("old", "out")
    orchestration.resume("old")
    rebuilt = state(orchestration.export("old", "out"))
    assert_identical({name: rebuilt[name] for name in state(released / "model")}, state(released / "model"))
    assert contents(Path("runs/old/progress.json"))["losses"] == contents(released / "progress.json")["losses"]


@pytest.mark.parametrize("released", [False, True])
def test_a_damaged_exported_model_is_refused_by_the_files_name(released, intact):
    if released:
        shutil.copytree((intact := HERE / "stored") / "model", "model", dirs_exist_ok=True)
    for file in each_damaged([Path("model/model.json"), Path("model/state.safetensors")], intact):
        with pytest.raises(InputError, match=f"{file} is"):
            ExportedModel("model")


def test_changed_weights_or_class_names_fail_the_checksum_and_a_moved_backbone_does_not():
    weights, file = Path("model/state.safetensors"), Path("model/model.json")
    description = json.loads(file.read_text())
    description["config"]["backbone"]["name"], description["config"]["method"]["temperature"] = "/moved", 3
    file.write_text(json.dumps(description, sort_keys=True))
    ExportedModel("model")
    file.write_text(json.dumps(description | {"class_names": description["class_names"][::-1]}))
    with pytest.raises(InputError, match=r"model\.json is damaged: it does not match its checksum"):
        ExportedModel("model")
    file.write_text(json.dumps(description))
    weights.write_bytes(weights.read_bytes()[:-512] + bytes(512))
    with pytest.raises(InputError, match=r"state\.safetensors is damaged: it does not match its checksum"):
        ExportedModel("model")


def test_a_report_names_the_damaged_files_of_a_task_and_shows_the_rest():
    damaged = ["runs/a/tasks/001/weights.safetensors", "runs/a/tasks/002/spectra.json"]
    for file in damaged:
        DAMAGES["truncated"](Path(file))
    page = orchestration.report("a").read_text()
    assert all(f"{file} is damaged" in page for file in damaged) and "Accuracy matrix" in page
