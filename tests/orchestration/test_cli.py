import os
import subprocess
import sys

import pytest

import orchestration
from orchestration.cli import main
from tests.commands import PERENNIAL, finish, python_path, start, tiny_words


@pytest.fixture
def perennial(capsys, monkeypatch):
    """Runs a command line in this process, and gives its status, output and error output."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(*words):
        with pytest.raises(SystemExit) as exit:
            main(words)
        return exit.value.code, *capsys.readouterr()

    return call


def test_a_reader_that_leaves_early_causes_no_traceback():
    (reader, writer), environment = os.pipe(), os.environ | python_path()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        ended = subprocess.run([*PERENNIAL, "recipes"], env=environment, stdout=pipe, stderr=subprocess.PIPE)
    assert (ended.returncode, ended.stderr) == (1, b"")


def test_help_imports_nothing_heavy():
    imports = finish(start("--help", program=[sys.executable, "-X", "importtime", "-m", "orchestration"]))
    assert "usage: perennial" in imports
    modules = {line.split()[-1] for line in imports.splitlines() if line.startswith("import time")}
    assert "argparse" in modules
    assert not modules & {"torch", "ray", "mlflow", "numpy", "pyarrow", "pydantic"}


def test_status_needs_no_pytorch():
    hidden = "import sys; sys.modules.update(torch=None, ray=None); from orchestration.cli import main; main()"
    assert "There is no run" in finish(start("status", program=[sys.executable, "-c", hidden]))


def test_every_command_is_a_python_function(perennial):
    listed = perennial("--help")[1].partition("positional arguments:")[2]
    commands = [line.split()[0] for line in listed.splitlines() if line.startswith("    ") and line[4] != " "]
    assert {"run", "sweep", "resume", "status", "ui"} <= set(commands)
    assert all(callable(getattr(orchestration, command.replace("-", "_"))) for command in commands)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "cpg/digit"], "Did you mean cpg/digits?"),
        (["run", "cpg/digits", "eta=1"], "Did you mean method.eta?"),
        (["run", "cpg/digits", "method.alpha_x=5"], "would be ignored, because method.threshold is knee"),
        (["run", "cpg/digits", "workers=0"], "workers is '0', but it should be greater than 0 or 'auto'"),
        (["run", "cpg/digits", "method.top_k=40"], "method.top_k is 40, but method.experts is only 36"),
        (["run", "cpg/digits", "epochs"], "Write key=value"),
        (["run", "cpg/digits", "--noray"], "--noray is not an argument"),
        (["run", "cpg/digits", "--storage", "nowhere://host/x"], "cannot be opened"),
        (["run", "cpg/digits", "--storage", "nowhere://user:secret@host/x"], "holds a credential"),
        (["run", "cpg/digits", "--cluster", "missing.yaml"], "missing.yaml cannot be read"),
        (["sweep", "cpg/digits", "--grid", "method.eta"], "--grid takes key=a,b,c"),
        (["sweep", "cpg/digits", "--seeds", "x"], "seed is 'x'"),
        (["resume", "nothing"], "no run or sweep named 'nothing'"),
        (["ui"], "no MLflow store yet"),
        ([], "required: COMMAND"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(words, message, perennial):
    status, _, error = perennial(*words)
    assert (status, error.count("\n")) == (2, 1)
    assert message in error
    assert "secret" not in error


def test_overrides_may_follow_options_and_the_last_one_wins(perennial, runs):
    words = [
        "sweep",
        "cpg/digits",
        "train.epochs=9",
        "--grid",
        "train.lr_drops=[],[0.2,0.5]",
        "--no-ray",
        *tiny_words(),
    ]
    status, output, _ = perennial(*words)
    assert status == 0
    assert "[0.2,0.5]" in output
    assert "epochs: 2" in (runs / "cpg-digits-lr_drops/config.yaml").read_text()
    assert "2 of 2 trials" in perennial("status")[1]
