"""The `TaskWork` that the loop hands to a method."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from cl_core.data.batches import Batch
from cl_core.training.state import part_of

Sums = dict[str, Tensor]


@dataclass
class ShardedWork:
    class_texts: list[str]
    sum_over_task: Callable[..., Sums]
    compute_once: Callable[..., Any]
    measure_for_classifier: Callable[[Batch, Tensor], Sums]
    classifier_sums: Sums = field(default_factory=dict)
    """What the last `sum_with_features` gathered for the classifier."""

    def sum_with_features(self, measure: Callable[[Batch], tuple[Tensor, Sums]]) -> Sums:
        def for_both(batch: Batch) -> Sums:
            features, own = measure(batch)
            by_owner = {"method": own, "classifier": self.measure_for_classifier(batch, features)}
            return {f"{owner}.{name}": value for owner, sums in by_owner.items() for name, value in sums.items()}

        totals = self.sum_over_task(for_both)
        self.classifier_sums = part_of(totals, "classifier")
        return part_of(totals, "method")
