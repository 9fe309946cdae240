"""Find which columns of its sources a plan compares: as keys, or by their order.

A reader that has inferred a column's type can then say where the type mattered.
"""

from collections.abc import Iterable

from mrframe.algebra.containers import CountDistinct, SetUnion
from mrframe.algebra.hyperloglog import ApproxDistinct
from mrframe.dataflow import Comparison, Source
from mrframe.expressions.tree import Call, ColumnRef, walk
from mrframe.operators.evaluate import Evaluate
from mrframe.operators.evaluation.arrow_functions import ORDERING
from mrframe.operators.mapper import MapOperator
from mrframe.operators.transforms import Rename
from mrframe.plan.keyed import Aggregating, Distinct, Keyed, MapGroups
from mrframe.plan.node import Plan
from mrframe.plan.nodes import Cached, Join, Map, Provenance, Read, Sort, Union
from mrframe.plan.scans import BaseScan


class Comparisons:
    """The comparisons that a plan makes of inferred columns, and the provenance of its output."""

    def __init__(self, plan: Plan) -> None:
        self._found: dict[tuple[Source, str, Comparison], None] = {}
        known: dict[Plan, Provenance] = {}
        for node in plan.walk():
            sides = [known[side] for side in node.inputs]
            known[node] = self._of(node, sides) if any(sides) or not sides else {}
        self.provenance = known[plan]

    def warnings(self) -> list[str]:
        found = (source.warning(name, comparison) for source, name, comparison in self._found)
        return [message for message in found if message]

    def _note(self, given: Provenance, names: Iterable[str], comparison: Comparison) -> None:
        for name in names:
            for source, own_name in given.get(name, ()):
                self._found[source, own_name, comparison] = None

    def _of(self, node: Plan, sides: list[Provenance]) -> Provenance:
        match node:
            case Read(source) if source.infers_from_text:
                return {name: frozenset([(source, name)]) for name in node.columns or ()}
            case Cached():
                return node.provenance
            case Map(_, operator):
                known = self._of_map(operator, sides[0])
                return {name: known[name] for name in node.columns or () if name in known}
            case Keyed():
                return self._of_keyed(node, sides[0])
            case Sort(_, ordering):
                self._note(sides[0], getattr(ordering, "keys", ()), Comparison.ORDER)
            case Union():  # it gives keys that were grouped as text the type that was planned
                for source, name in {c for side in sides for found in side.values() for c in found}:
                    if (source, name, Comparison.KEY) in self._found:
                        self._found[source, name, Comparison.JOIN] = None
            case Join(_, joiner):
                for side, keys in zip(sides, joiner.keys, strict=True):
                    self._note(side, keys, Comparison.JOIN)
                suffix, (left, right) = getattr(joiner, "suffix", ""), sides
                return {**{n + suffix * (n in left): found for n, found in right.items()}, **left}
        names = {name: None for side in sides for name in side}
        return {n: frozenset().union(*(side.get(n, ()) for side in sides)) for n in names}

    def _of_map(self, operator: MapOperator, given: Provenance) -> Provenance:
        match operator:
            case Rename(names):
                return {names.get(name, name) or "": found for name, found in given.items()}
            case Evaluate(_, expressions):
                for call in walk(operator.nodes):
                    if isinstance(call, Call) and call.function in ORDERING:
                        ranked = [one.name for one in call.arguments if isinstance(one, ColumnRef)]
                        self._note(given, ranked, Comparison.ORDER)
                copied = {
                    name: given.get(getattr(e, "name", "")) for name, e in expressions.items()
                }
                return {name: found for name, found in {**given, **copied}.items() if found}
        return given

    def _of_keyed(self, node: Keyed, given: Provenance) -> Provenance:
        self._note(given, given if isinstance(node, Distinct) else node.keys, Comparison.KEY)
        self._note(given, getattr(node, "order_by", ()), Comparison.ORDER)
        if isinstance(node, MapGroups):
            return {}
        if not isinstance(node, Aggregating):
            return given
        for monoid in node.aggregates.values():
            self._note(given, monoid._ranked_columns(), Comparison.ORDER)
            if isinstance(monoid, CountDistinct | ApproxDistinct | SetUnion):
                self._note(given, monoid.columns, Comparison.KEY)
        if isinstance(node, BaseScan):
            return given
        return {key: given[key] for key in node.keys if key in given}
