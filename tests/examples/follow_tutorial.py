"""Follows a tutorial's code blocks in one process: `python follow_tutorial.py PAGE [key=value ...]`.

The overrides are added to everything that trains. What each step printed goes into `transcript.json`.
"""

import contextlib
import io
import json
import re
import shlex
import sys
from importlib.metadata import entry_points
from pathlib import Path

import perennial

TAKING_A_RECIPE = ("check", "train", "run", "sweep", "compare")


def steps(page):
    """Each line of a `bash` block, and each `python` block whole."""
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        assert language in ("bash", "python"), f"this block would not be run:\n{code}"
        yield from ((language, step) for step in (code.splitlines() if language == "bash" else [code]))


def run_command(line, overrides):
    if line == "pip install .":  # the caller has installed it, in a way of its own
        return
    program, command, *words = shlex.split(line)
    main = entry_points(group="console_scripts")[program].load()
    try:
        main([command, *words, *(overrides if command in TAKING_A_RECIPE else [])])
    except SystemExit as end:
        assert end.code == 0, f"{line} ended with {end.code}"


def run_python(code):
    """A block that starts with a file's name is saved as that file."""
    if file := re.match(r"# (\w+\.py)\n", code):
        Path(file[1]).write_text(code)
    else:
        exec(code, {"__name__": "__main__"})


def with_overrides(function, overrides):
    added = dict(word.split("=") for word in overrides)
    return lambda recipe, own=(), **options: function(recipe, dict(own) | added, **options)


if __name__ == "__main__":
    page, *overrides = sys.argv[1:]
    sys.path[0] = str(Path.cwd())  # as in the reader's own script
    for name in TAKING_A_RECIPE:
        setattr(perennial, name, with_overrides(getattr(perennial, name), overrides))
    transcript = {"installed": perennial.__file__}
    for language, step in steps(Path(page).read_text()):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            run_command(step, overrides) if language == "bash" else run_python(step)
        transcript[step] = printed.getvalue()
        print(f"$ {step}\n{printed.getvalue()}", flush=True)
    Path("transcript.json").write_text(json.dumps(transcript))
