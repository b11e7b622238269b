"""Words for the benchmarks' class names that are codes."""

import re
from collections.abc import Iterable
from dataclasses import replace

from cl_core.data.table import ImageTable


def with_class_texts(table: ImageTable) -> ImageTable:
    """Spell out WordNet ids (`n01484850`), and drop the numbers of CUB's folders (`017.Cardinal`)."""
    numbered = {name: found[1] for name in table.class_names if (found := re.fullmatch(r"[0-9]{3}\.(.+)", name))}
    return replace(table, class_texts=numbered | _lemmas(table.class_names))


def _lemmas(names: Iterable[str]) -> dict[str, str]:
    if not (wordnet_ids := [name for name in names if re.fullmatch("n[0-9]{8}", name)]):
        return {}
    from timm.data import ImageNetInfo

    lemmas = ImageNetInfo().label_descriptions(as_dict=True)
    assert isinstance(lemmas, dict)
    return {name: lemmas[name].partition(",")[0] for name in wordnet_ids if name in lemmas}
