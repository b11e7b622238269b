"""`perennial recipes`: list the shipped recipes."""

from orchestration.config.catalogue import descriptions, recipe_names
from orchestration.terminal import Terminal


def recipes() -> list[str]:
    with Terminal() as terminal:
        terminal.say("A recipe is method/benchmark, such as cpg/digits.")
        for kind in ("method", "benchmark"):
            terminal.table([kind, ""], list(descriptions(f"{kind}s").items()), figures=False)
    return recipe_names()
