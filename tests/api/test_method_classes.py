"""A class in the place of a method's name, from a module, a script or a notebook."""

import json
import sys
import types
from pathlib import Path

import pytest

import perennial
from cl_core.methods.cpg.method import VPT
from perennial.method_classes import MethodNames
from tests.faulty import Faulty
from tests.tiny import TINY

SMALL = TINY | {"data.classes": 2, "data.tasks": 1, "train.epochs": 1}
CELL = """
from perennial import Method, Output
SCALE = 1.0
def scaled(features):
    return SCALE * features
class Mine(Method):
    def forward(self, batch):
        return Output(scaled(self.backbone(batch.images)))
"""


@pytest.fixture
def main(monkeypatch):
    """Runs code as the main module: a notebook's cell or, with a file's name, a script."""
    monkeypatch.setitem(sys.modules, "mlflow", None)
    monkeypatch.setitem(sys.modules, "__main__", module := types.ModuleType("__main__"))

    def execute(code, file=None, **names):
        if file:
            Path(file).write_text(code)
            module.__file__ = file
        vars(module).update(names)
        exec(compile(code, file or "<cell>", "exec"), vars(module))
        return module

    return execute


def stored(run):
    return json.loads(Path("runs", run, "record.json").read_text())["config"]


def test_classes_are_compared_with_methods_and_take_the_recipe_that_they_extend(main):
    found = perennial.compare([main(CELL).Mine, Faulty, "nearest-mean"], SMALL, benchmark="digits", baseline=Faulty)
    assert {run["recipe"] for run in found.runs} == {"Mine", "Faulty", "nearest-mean"}
    assert (found.name, "accuracy − Faulty" in found.table.headings) == ("compare-digits", True)
    (trial,) = Path("runs/compare-digits/trials").glob("faulty*")
    method = stored(trial.relative_to("runs"))["method"]
    assert (method["name"], method["length"]) == ("tests.faulty:Faulty", 8)
    exported = perennial.export("compare-digits/Faulty,seed=2024", "model")
    assert exported.description["config"]["method"]["name"] == "tests.faulty:Faulty"


@pytest.mark.parametrize("edit", [("SCALE = 1.0", "SCALE = 2.0"), ("SCALE * f", "SCALE + f"), ("scaled(self", "(self")])
def test_a_notebooks_class_trains_in_its_process_and_an_edit_is_noticed(main, edit, capsys):
    def run(cell):
        return perennial.run("linear-probe/digits", SMALL | {"method.name": main(cell).Mine})

    assert run(CELL) == run("# again\n" + CELL)
    assert "trains in this one" in capsys.readouterr().out
    with pytest.raises(perennial.InputError, match="has changed since"):
        run(CELL.replace(*edit))


@pytest.mark.parametrize(
    ("file", "ending", "name"),
    [
        ("mine.py", "if __name__ == '__main__':\n    found = named(Mine)", "mine:Mine"),
        ("mine.py", "def go():\n    return named(Mine)\nif __name__ == '__main__':\n    found = go()", "mine:Mine"),
        ("mine.py", "found = named(Mine)\nif __name__ == '__main__':\n    pass", "__main__:Mine"),
        ("my-method.py", "if __name__ == '__main__':\n    found = named(Mine)", "__main__:Mine"),
    ],
)
def test_a_script_is_imported_again_only_if_that_starts_no_run(main, file, ending, name):
    named = MethodNames()
    assert main(CELL + ending, file, named=named).found == name
    assert named.only_here == name.startswith("__main__")


def test_a_shipped_class_has_its_short_name_and_a_local_one_is_refused():
    class Local(VPT):
        pass

    assert MethodNames()({"method.name": [VPT]}) == {"method.name": ["vpt"]}
    with pytest.raises(perennial.InputError, match="Local is defined within a function"):
        perennial.run("vpt/digits", {"method.name": Local})


@pytest.mark.parametrize("command", [perennial.run, perennial.sweep, perennial.check])
def test_a_class_in_the_place_of_a_recipe_is_refused_with_the_remedy(command):
    with pytest.raises(perennial.InputError, match=r"give the class as its method\.name"):
        command(Faulty)


@pytest.mark.parametrize(("name", "remedy"), [("__main__:Gone", "Define it again"), ("gone:Gone", "PYTHONPATH")])
def test_a_class_that_this_process_lacks_is_refused_with_the_remedy(name, remedy):
    with pytest.raises(perennial.InputError, match=remedy):
        perennial.check("vpt/digits", {"method.name": name})
