import json
import shutil
from pathlib import Path

import pytest

import orchestration
from orchestration.storage.folder import Folder
from orchestration.storage.record_types import load_record
from tests.released.make_fixtures import HERE


@pytest.fixture(autouse=True)
def _stored(tmp_path):
    shutil.copytree(HERE / "stored/runs", tmp_path / "runs")


@pytest.mark.parametrize("name", ["finished", "sweep", "sweep/trials/eta=1,seed=2024"])
def test_a_record_is_written_back_as_it_was_with_the_fields_of_a_later_release(name):
    folder = Folder(str(Path("runs", name).resolve()))
    stored = folder.read_json("record.json") | {"later": {"a": [1, None]}}
    for part in stored.get("trials") or [stored["fingerprints"]]:
        part["later"] = 2
    folder.write_json("record.json", stored)
    load_record(folder).write(folder)
    assert folder.read_json("record.json") == stored


def test_a_record_that_lacks_a_field_is_named_as_damaged():
    file = Path("runs/sweep/record.json")
    file.write_text(json.dumps({key: value for key, value in json.loads(file.read_text()).items() if key != "grid"}))
    with pytest.raises(orchestration.InputError, match=r"runs/sweep/record\.json is damaged"):
        orchestration.resume("sweep")
