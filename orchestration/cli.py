"""The `perennial` command, and the same arguments for the scripts in `experiments/`."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import orchestration
from cl_core.errors import InputError
from orchestration.errors import TrainingFailed

_RECIPE = "a shipped recipe such as cpg/digits, or a YAML file"


def main(argv: Sequence[str] | None = None) -> NoReturn:
    parser = _Parser(prog="perennial", description="Continual learning on pretrained vision transformers.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    train = command("train", "Train a model on a folder of photos, or bring a model up to date with its folder.")
    train.add_argument("data", metavar="DATA", help="a folder for each class, or any other one source of data.source")
    train.add_argument("--out", metavar="MODEL", required=True, help="a new folder")
    train.add_argument("--from", dest="from_model", metavar="MODEL0", help="an earlier model of these photos")
    train.add_argument("--frozen", action="store_true", help="train no weight, so that `merge` and `forget` work")
    _add_check(train)
    _add_overrides(train)
    _add_storage(train)
    train.add_argument("--no-ray", action="store_true", help="train in this process, whatever devices there are")

    run = command("run", "Train on a sequence of tasks, or continue that run.")
    run.add_argument("recipe", metavar="RECIPE", help=_RECIPE)
    _add_training_arguments(run)
    _add_overwrite(run)

    sweep = command("sweep", "Train at several values and seeds, and choose on validation data.")
    sweep.add_argument("recipe", metavar="RECIPE", help=_RECIPE)
    sweep.add_argument("--grid", nargs="+", action="extend", default=[], metavar="KEY=A,B,C", help="values to try")
    sweep.add_argument("--search", metavar="FILE.yaml", help="a space for Optuna to search, instead of a grid")
    _add_sweep_arguments(sweep)

    compare = command("compare", "Train several recipes on the same data, backbone and seeds, and tabulate them.")
    compare.add_argument(
        "recipes", metavar="RECIPE", nargs="+", help=f"{_RECIPE}; beside one of those, a method will do"
    )
    compare.add_argument("--benchmark", help="for methods that are named without one (default: the first recipe's)")
    compare.add_argument("--seeds", type=_values, metavar="A,B", help="default: those so far, or the first recipe's")
    compare.add_argument("--baseline", metavar="RECIPE", help="take differences from this one (default: the first)")
    compare.add_argument("--budget", type=int, metavar="N", help="first try N learning rates each, on validation data")
    compare.add_argument("--search", metavar="FILE.yaml", help="instead, a space for Optuna to search for each recipe")
    compare.add_argument("--columns", type=_values, metavar="A,B", help="those of the LaTeX table")
    _add_training_arguments(compare)
    _add_overwrite(compare, "delete these recipes' earlier runs in this comparison, and train them anew")

    resume = command("resume", "Continue a run, a sweep or a comparison.")
    resume.add_argument("name", metavar="NAME")
    _add_overrides(resume, "settings that cannot change results, such as workers=2")
    _add_storage(resume)
    resume.add_argument("--no-ray", action="store_true", default=None, help="continue in this process")

    status = command("status", "Show the state of runs and sweeps.")
    status.add_argument("name", metavar="NAME", nargs="?")
    _add_storage(status)

    delete = command("delete", "Delete runs, in the storage and in MLflow.")
    delete.add_argument("names", metavar="NAME", nargs="+", help="a run, a sweep, a comparison, or COMPARISON/RECIPE")
    _add_storage(delete)

    ui = command("ui", "Open MLflow on this machine.")
    ui.add_argument("--port", type=int, help="default: the first free one from 5000")
    ui.add_argument("--no-browser", dest="browser", action="store_false", help="only print the address")
    _add_storage(ui)

    report = command("report", "Write tables and figures for runs and sweeps, or a page on a model's errors.")
    report.add_argument("names", metavar="NAME", nargs="+", help="runs and sweeps or, with --data, a model's folder")
    report.add_argument("--data", metavar="DATA", help="labelled images to examine the model on")
    _add_set(report, "with --data, such as data.folders=class or device=cpu")
    report.add_argument("--out", metavar="DIR", help="default: reports/NAME")
    _add_storage(report)

    export = command("export", "Copy a finished run's model into a folder.")
    export.add_argument("name", metavar="NAME", help="a run, a sweep (its chosen trial), SWEEP/TRIAL, or a model")
    export.add_argument("folder", metavar="DIR")
    export.add_argument("--standalone", action="store_true", help="include the backbone, and a wheel of Perennial")
    export.add_argument("--onnx", action="store_true", help="also write model.onnx, and predict.py to run it")
    export.add_argument("--int8", action="store_true", help="with --onnx, quantise the backbone for a faster CPU model")
    export.add_argument("--data", metavar="DATA", help="with --int8, labelled images to measure what it costs")
    export.add_argument("--with-learning", action="store_true", help="with --standalone or --onnx, stay able to learn")
    _add_storage(export)

    predict = command("predict", "Label images with an exported model.")
    predict.add_argument("model", metavar="DIR")
    predict.add_argument("images", metavar="IMAGES", nargs="+", help="files, folders or manifests")
    predict.add_argument("--top-k", type=int, default=1, metavar="K", help="classes per image (default: 1)")
    _add_reject(predict)
    predict.add_argument("--csv", metavar="FILE", help="write the labels there instead of printing them")
    _add_overwrite(predict, "replace that file if it has other contents")
    _add_set(predict, "such as device=cpu")

    evaluate = command("evaluate", "Measure an exported model on labelled images.")
    evaluate.add_argument("model", metavar="DIR")
    evaluate.add_argument("data", metavar="DATA", help="any one source of data.source; its test split, if it has one")
    evaluate.add_argument("--against", metavar="DIR0", help="an earlier model, to show what was gained and lost")
    _add_reject(evaluate)
    evaluate.add_argument("--json", metavar="FILE", help="also write the figures there")
    _add_overwrite(evaluate, "replace that file if it has other contents")
    _add_overrides(evaluate, "such as data.folders=class or device=cpu")

    learn = command("learn", "Update an exported model with new or known classes, from the new images alone.")
    learn.add_argument("model", metavar="DIR")
    learn.add_argument("data", metavar="NEW_DATA", help="any one source of data.source")
    _add_new_model(learn)
    _add_check(learn)
    _add_overrides(learn)

    remove = command("remove-classes", "Make an exported model stop giving some labels.")
    remove.add_argument("model", metavar="DIR")
    remove.add_argument("classes", metavar="CLASS", nargs="+")
    _add_new_model(remove)

    rename = command("rename-classes", "Rename a model's classes. Those that get the same name are merged.")
    rename.add_argument("model", metavar="DIR")
    rename.add_argument("names", metavar="OLD=NEW", nargs="+")
    _add_new_model(rename)

    merge = command("merge", "Join two frozen models that were trained apart.")
    merge.add_argument("first", metavar="A")
    merge.add_argument("second", metavar="B")
    merge.add_argument("--out", metavar="C", required=True, help="a new folder")

    forget = command("forget", "Take images out of a frozen model.")
    forget.add_argument("model", metavar="DIR")
    forget.add_argument("data", metavar="DATA", nargs="+", help="images, folders, manifests or Parquet files")
    _add_new_model(forget)

    calibrate = command("calibrate", "Set a model's probabilities and the thresholds of --reject from your own camera.")
    calibrate.add_argument("model", metavar="DIR")
    calibrate.add_argument("data", metavar="DATA", help="labelled images; its test split, if it has one")
    _add_new_model(calibrate)
    _add_overrides(calibrate, "such as data.folders=class or device=cpu")

    upload = command("upload", "Copy a folder of images to every host of the cluster.")
    upload.add_argument("folder", metavar="FOLDER")
    _add_cluster(upload)

    command("recipes", "List the shipped recipes.")

    check = command("check", "Read a recipe and its data, print the tasks, and train nothing.")
    check.add_argument("recipe", metavar="RECIPE", help=_RECIPE)
    _add_overrides(check)

    def act() -> None:
        arguments = _parse(parser, argv)
        name = arguments.pop("command")
        if name == "sweep":
            arguments["grid"] = _grid(arguments["grid"])
        if name == "compare":  # argparse cannot tell where the recipes end
            words = [*arguments["recipes"], *arguments["overrides"]]
            arguments["overrides"] = [word for word in words if "=" in word and not os.access(word, os.F_OK)]
            arguments["recipes"] = [word for word in words if word not in arguments["overrides"]]
        getattr(orchestration, name.replace("-", "_"))(**arguments)

    exit_after(act)


def sweep_script(
    description: str | None, recipe: str, on_gpus: str, fixed: Sequence[str] = (), **flags: tuple[str, str]
) -> NoReturn:
    """The command line of a sweep script. Each of `flags` is a flag's name with its (key, default values).

    The default recipe is `on_gpus` on a cluster with GPUs, and `recipe` elsewhere. `fixed` are overrides that the
    script needs; the user's come after them.
    """
    parser = _Parser(description=description)
    defaults = f"(default: {recipe}, or {on_gpus} on a cluster with GPUs)"
    parser.add_argument("recipe", metavar="RECIPE", nargs="?", help=f"{_RECIPE} {defaults}")
    for flag, (key, values) in flags.items():
        option = "--" + flag.replace("_", "-")
        parser.add_argument(option, type=_values, default=values, metavar="A,B", help=f"{key} (default: {values})")
    _add_sweep_arguments(parser)

    def act() -> None:
        arguments = _parse(parser, None)
        chosen, overrides = arguments.pop("recipe"), arguments.pop("overrides")
        if chosen and "=" in chosen and not Path(chosen).is_file():  # only overrides were given
            chosen, overrides = None, [chosen, *overrides]
        if chosen is None:
            from orchestration.cluster.remote import cluster_has_gpus

            gpus = cluster_has_gpus(arguments["cluster"], arguments["no_ray"])
            chosen = on_gpus if gpus else recipe
            reason = "the paper's, since the cluster has GPUs" if gpus else f"the paper's own is {on_gpus}"
            print(f"Recipe: {chosen} ({reason}).", flush=True)
        grid = {key: arguments.pop(flag) for flag, (key, _) in flags.items()}
        orchestration.sweep(chosen, [*fixed, *overrides], **arguments, grid=grid)

    exit_after(act)


def reproduce_script(description: str | None) -> NoReturn:
    parser = _Parser(description=description)
    parser.add_argument("item", metavar="TABLE", nargs="?", help="such as cpg-table1")
    parser.add_argument("--rows", type=_values, default=[], metavar="A,B", help="only these rows")
    parser.add_argument("--benchmarks", type=_values, default=[], metavar="A,B", help="only these benchmarks")
    parser.add_argument("--seeds", type=_values, metavar="A,B", help="default: as many as the paper has, up to three")
    parser.add_argument("--laptop", action="store_true", help="on the laptop benchmark, with no published figures")
    parser.add_argument("--dry-run", action="store_true", help="list the runs and estimate their cost")
    _add_training_arguments(parser)
    exit_after(lambda: orchestration.reproduce(**_parse(parser, None)))


def exit_after(act: Callable[[], object]) -> NoReturn:
    """Exit with 0 when done, 2 for bad input, 1 for a failure and 130 when interrupted."""
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.path.append(str(Path.cwd()))  # for method.name=package.module:Class
    try:
        act()
    except (InputError, TrainingFailed) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt as interruption:
        print(str(interruption) or "Stopped.", file=sys.stderr)
        sys.exit(130)
    finally:
        signal.signal(signal.SIGTERM, handler)
    sys.exit(0)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _parse(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> dict[str, Any]:
    """Overrides may stand before, between and after the options."""
    parsed, rest = parser.parse_known_args(argv)
    arguments = vars(parsed)
    if unknown := [word for word in rest if word.startswith("-") or "overrides" not in arguments]:
        parser.error(f"{unknown[0]} is not an argument")
    if rest:
        arguments["overrides"] += rest
    return arguments


def _add_overrides(parser: argparse.ArgumentParser, summary: str = "settings to change; the last one wins") -> None:
    parser.add_argument("overrides", metavar="key=value", nargs="*", default=[], help=summary)


def _add_new_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR2", required=True, help="a new folder; DIR stays as it is")


def _add_check(parser: argparse.ArgumentParser) -> None:
    summary = "compare with the earlier model on these images, and exit with 1 if it has fallen beyond a margin"
    parser.add_argument("--check", metavar="DATA", help=summary)
    parser.add_argument("--margin", type=float, metavar="POINTS", help="for all classes together (default: 2)")
    parser.add_argument("--class-margin", type=float, metavar="POINTS", help="for any one class (default: 25)")


def _add_set(parser: argparse.ArgumentParser, summary: str) -> None:
    parser.add_argument("--set", dest="overrides", action="append", default=[], metavar="KEY=VALUE", help=summary)


def _add_reject(parser: argparse.ArgumentParser) -> None:
    summary = "withhold the label of an image that is stranger than all but this share of known images, such as 0.05"
    parser.add_argument("--reject", type=float, metavar="SHARE", help=summary)


def _add_storage(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--storage", help="the folder or URI of all runs (default: $PERENNIAL_STORAGE, or ./runs)")
    _add_cluster(parser)


def _add_cluster(parser: argparse.ArgumentParser) -> None:
    summary = "a file given to `ray up`, or `none` (default: $PERENNIAL_CLUSTER, or ./cluster.yaml if it is up)"
    parser.add_argument("--cluster", metavar="FILE", help=summary)


def _add_training_arguments(parser: argparse.ArgumentParser) -> None:
    _add_overrides(parser)
    parser.add_argument("--name", help="its folder in the storage (default: made from the recipe)")
    _add_storage(parser)
    parser.add_argument("--no-ray", action="store_true", help="train in this process, for debuggers")


def _add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--stop-after", type=_values, default=[], metavar="T,U", help="after these tasks, stop the weaker half"
    )
    parser.add_argument("--seeds", type=_values, metavar="A,B", help="a trial for each (default: the recipe's seed)")
    _add_training_arguments(parser)
    _add_overwrite(parser)


def _add_overwrite(parser: argparse.ArgumentParser, summary: str = "delete what has this name, and train anew") -> None:
    parser.add_argument("--overwrite", action="store_true", help=summary)


def _values(text: str, *, keep_brackets: bool = False) -> list[str]:
    """Split at commas, but not within [brackets], which hold one value of a setting that is a list."""
    values = [value.strip() for value in re.findall(r"\s*\[[^\]]*\]|[^,]+", text) if value.strip()]
    return values if keep_brackets else [value.strip("[]") for value in values]


def _grid(assignments: list[str]) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for assignment in assignments:
        key, equals, values = assignment.partition("=")
        if not equals:
            raise InputError(f"--grid takes key=a,b,c, not {assignment!r}.")
        grid.setdefault(key, []).extend(_values(values, keep_brackets=key.strip() == "data.source"))
    return grid
