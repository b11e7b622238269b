"""A confusion matrix that stays legible with any number of classes."""

from collections import Counter
from dataclasses import dataclass

from cl_core.data.text import natural_order
from orchestration.model.measuring import Answers

MOST_CLASSES = 30


@dataclass(frozen=True)
class Confusion:
    pairs: Counter[tuple[str, str]]
    """Images by (class, what they were taken for)."""
    shown: list[str]
    """All classes or, if they are too many, those of the commonest confusions."""
    hidden: int

    def rows(self) -> dict[str, list[int]]:
        """A column for each shown class, and a last one for all hidden classes, if there are any."""
        place = {name: at for at, name in enumerate(self.shown)}
        rows = {name: [0] * (len(place) + bool(self.hidden)) for name in place}
        for (name, taken_for), images in self.pairs.items():
            if name in rows:
                rows[name][place.get(taken_for, -1)] += images
        return {name: row for name, row in rows.items() if any(row)}


def confusion_of(answers: Answers) -> Confusion:
    pairs = Counter(zip(answers.truth, answers.labels, strict=True))
    errors_first = sorted(pairs, key=lambda pair: (pair[0] == pair[1], -pairs[pair], pair))
    names = list(dict.fromkeys(name for pair in errors_first for name in pair))
    return Confusion(pairs, sorted(names[:MOST_CLASSES], key=natural_order), len(names[MOST_CLASSES:]))
