"""`perennial recipes`: list the shipped recipes."""

from orchestration.config.catalogue import benchmarks, methods, recipe_names
from orchestration.terminal import Terminal


def recipes() -> list[str]:
    with Terminal() as terminal:
        terminal.say("A recipe is method/benchmark, such as cpg/digits.")
        terminal.table(["method", ""], [[name, part.description] for name, part in methods().items()], figures=False)
        families: dict[str, list[str]] = {}
        for name, benchmark in benchmarks().items():
            families.setdefault(benchmark.part.description, []).append(name)
        terminal.table(["benchmark", ""], [[", ".join(names), text] for text, names in families.items()], figures=False)
    return recipe_names()
