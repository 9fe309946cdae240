"""What is known of where each key's rows are, so that they need not be shuffled again."""

from collections.abc import Iterable
from dataclasses import dataclass

from mrframe.mapreduce.column_steps import Filter, Rename, Select, WithColumns
from mrframe.mapreduce.explode import Explode
from mrframe.mapreduce.plan import Exchange, Step
from mrframe.mapreduce.record_steps import Keep, MapValues

PAIR_KEY = ("the pairs' keys",)  # stands for the first of each of Records' pairs


@dataclass(frozen=True)
class Clustering:
    """Rows that agree on `keys` are in one block."""

    keys: tuple[str, ...]
    partitions: int | None = None  # if block i holds just range i of this many, of the keys' hash

    def serves(self, exchange: Exchange) -> bool:
        grouping = exchange.grouping()
        return grouping is not None and set(self.keys) <= set(grouping)

    def __str__(self) -> str:
        return f"partitioned by {', '.join(self.keys)}"


def after(steps: Iterable[Step], clustering: Clustering | None) -> Clustering | None:
    if clustering is not None and all(_keeps(step, set(clustering.keys)) for step in steps):
        return clustering
    return None


def _keeps(step: Step, keys: set[str]) -> bool:
    if isinstance(step, Select):
        return keys <= set(step.names)
    if isinstance(step, WithColumns):
        return keys.isdisjoint(step.expressions)
    if isinstance(step, Rename):
        return keys.isdisjoint(step.names)
    return isinstance(step, Filter | Explode | Keep | MapValues)
