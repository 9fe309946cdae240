"""Find which columns of its sources a plan compares: as keys, or by their order.

A reader that has inferred a column's type can then say where the type mattered.
"""

from collections.abc import Iterable, Mapping

from mrframe.algebra.containers import CountDistinct, SetUnion
from mrframe.algebra.hyperloglog import ApproxDistinct
from mrframe.dataflow import Comparison, Source
from mrframe.mapreduce.aggregation import Aggregation
from mrframe.mapreduce.column_steps import Filter, Rename, WithColumns
from mrframe.mapreduce.distinct import AllColumns
from mrframe.mapreduce.groups import Groups
from mrframe.mapreduce.plan import (
    Cached,
    Join,
    Origin,
    Plan,
    Scan,
    Shuffle,
    Sort,
    Union,
    parents_of,
)
from mrframe.mapreduce.sort import Best

# For each column whose values are those of some sources' columns, those sources and their names.
Provenance = Mapping[str, frozenset[tuple[Source, str]]]


class Comparisons:
    def __init__(self, plan: Plan) -> None:
        self.found: dict[tuple[Source, str, Comparison], None] = {}
        self._origins: dict[int, Provenance] = {}
        origins = plan.origins()
        if any(getattr(origin, "provenance", None) or _infers(origin) for origin in origins):
            for origin in origins:
                self._origins[id(origin)] = self._of_origin(origin)
        self.provenance = self._of(plan) if self._origins else {}

    def warnings(self) -> list[str]:
        found = (source.warning(name, comparison) for source, name, comparison in self.found)
        return [message for message in found if message]

    def _note(self, given: Provenance, names: Iterable[str], comparison: Comparison) -> None:
        for name in names:
            for source, own_name in given.get(name, ()):
                self.found[source, own_name, comparison] = None

    def _of(self, plan: Plan) -> Provenance:
        known = self._origins[id(plan.origin)]
        for step, columns in zip(plan.steps, plan.columns_by_step()[1:], strict=True):
            if isinstance(step, Filter):
                self._note(known, step.condition.ranked, Comparison.ORDER)
            elif isinstance(step, Best):
                self._note(known, getattr(step.ordering, "keys", ()), Comparison.ORDER)
            elif isinstance(step, Rename):
                known = {step.names.get(name, name) or "": found for name, found in known.items()}
            elif isinstance(step, WithColumns):
                for expression in step.expressions.values():
                    self._note(known, expression.ranked, Comparison.ORDER)
                copied = {n: known.get(e.column or "") for n, e in step.expressions.items()}
                known = {name: found for name, found in {**known, **copied}.items() if found}
            known = {name: found for name, found in known.items() if name in (columns or ())}
        return known

    def _of_origin(self, origin: Origin) -> Provenance:
        if isinstance(origin, Source):
            names = origin.columns() if _infers(origin) else None
            return {name: frozenset([(origin, name)]) for name in names or ()}
        if isinstance(origin, Cached):
            return origin.provenance
        sides = list(map(self._of, parents_of(origin)))
        match origin:
            case Shuffle(_, exchange) | Scan(_, exchange):
                return self._of_exchange(sides[0], exchange, keeps_rows=isinstance(origin, Scan))
            case Sort(_, ordering):
                self._note(sides[0], getattr(ordering, "keys", ()), Comparison.ORDER)
            case Union():  # it gives keys that were grouped as text the type that was planned
                for source, name, comparison in list(self.found):
                    reached = (found for side in sides for found in side.values())
                    if comparison is Comparison.KEY and any((source, name) in f for f in reached):
                        self.found[source, name, Comparison.JOIN] = None
            case Join(_, joiner):
                for side, keys in zip(sides, joiner.keys, strict=True):
                    self._note(side, keys, Comparison.JOIN)
                suffix, (left, right) = getattr(joiner, "suffix", ""), sides
                return {**{n + suffix * (n in left): found for n, found in right.items()}, **left}
        names = {name: None for side in sides for name in side}
        return {n: frozenset().union(*(side.get(n, ()) for side in sides)) for n in names}

    def _of_exchange(self, given: Provenance, exchange: object, *, keeps_rows: bool) -> Provenance:
        keys = tuple(given) if isinstance(exchange, AllColumns) else getattr(exchange, "keys", ())
        self._note(given, keys, Comparison.KEY)
        if isinstance(exchange, Groups):
            self._note(given, exchange.order_by, Comparison.ORDER)
            return {}
        if not isinstance(exchange, Aggregation):
            return given
        for monoid in exchange.aggregates.values():
            self._note(given, monoid._ranked_columns(), Comparison.ORDER)
            if isinstance(monoid, CountDistinct | ApproxDistinct | SetUnion):
                self._note(given, monoid.columns, Comparison.KEY)
        return given if keeps_rows else {key: given[key] for key in keys if key in given}


def _infers(origin: Origin) -> bool:
    return isinstance(origin, Source) and origin.infers_from_text
