"""An output replaces nothing of the user's, and a path that cannot exist gets a message."""

from pathlib import Path

import pytest

from orchestration import InputError
from orchestration.storage.outputs import new_folder, replace_file, require_replaceable, unfinished_work


def test_a_file_with_other_contents_is_replaced_only_on_request():
    Path("labels.csv").touch()
    replace_file("labels.csv", b"cat")
    replace_file("labels.csv", b"cat")
    with pytest.raises(InputError, match="exists with other contents"):
        replace_file("labels.csv", b"dog")
    assert Path("labels.csv").read_bytes() == b"cat"
    require_replaceable("labels.csv", b"path", "prediction", "--csv", overwrite=True)
    replace_file("labels.csv", b"dog", overwrite=True)
    assert Path("labels.csv").read_bytes() == b"dog"


@pytest.mark.parametrize("made", ["before", "between", "never"])
def test_unfinished_work_is_found_whenever_the_folder_is_made(made):
    if made == "before":
        Path("k/o").mkdir(parents=True)
    with pytest.raises(KeyboardInterrupt), new_folder("k/o") as draft:
        unfinished_work(draft).write("checkpoint", b"step 3")
        raise KeyboardInterrupt
    if made == "between":
        Path("k/o").mkdir()
    with new_folder("k/o") as draft:
        assert unfinished_work(draft).read("checkpoint") == b"step 3"
        unfinished_work(draft).delete_tree()
        draft.write("model.json", b"{}")
    assert sorted(Path("k").rglob("*")) == [Path("k/o"), Path("k/o/model.json")]


@pytest.mark.parametrize(
    "path", ["x" * 300, "new/" + "x" * 300 + "/o", "loop", "loop/o", "file/o", "a\0b", "~no-one/o"]
)
def test_an_impossible_path_is_refused(path):
    Path("loop").symlink_to("loop")
    Path("file").touch()
    before = set(Path().iterdir())
    for write in (
        lambda: new_folder(path).__enter__(),
        lambda: replace_file(path, b"x"),
        lambda: require_replaceable(path, b"x", "prediction", "--csv"),
    ):
        with pytest.raises(InputError, match="cannot be written"):
            write()
    assert set(Path().iterdir()) == before
