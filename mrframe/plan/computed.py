"""Keys and aggregates' inputs that are expressions: each becomes a column before it is used."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from mrframe.algebra.monoid import Monoid
from mrframe.algebra.windows import Shift
from mrframe.dataflow import checked_names
from mrframe.errors import UsageError
from mrframe.expressions.builder import is_expression, name_of, node_of
from mrframe.expressions.tree import ColumnRef, ComputedName, Node
from mrframe.operators.evaluate import Evaluate
from mrframe.operators.transforms import Rename
from mrframe.plan.node import Plan
from mrframe.plan.nodes import Map


class KeyedInput(NamedTuple):
    """A plan that has a column for each of a transform's keys and aggregates' inputs."""

    plan: Plan
    keys: tuple[str, ...]
    aggregates: Mapping[str, Monoid]
    unnamed: Sequence[str]  # the columns that were added without the user's naming them


def with_inputs(
    plan: Plan,
    keys: Any,
    method: str,
    aggregates: Mapping[str, Monoid] | None = None,
    also: Mapping[str, Node] | None = None,
) -> KeyedInput:
    """`keys` are a name, an expression, a list of those, or a dict that names them; or None.

    `also` are further columns to compute from the same input.
    """
    names, computed = _keys(keys, method) if keys is not None else ((), {})
    aggregates = {name: _unshadowed(one, computed) for name, one in (aggregates or {}).items()}
    used = [*names, *(n for one in aggregates.values() for n in getattr(one, "columns", ()))]
    unnamed = {str(name): name.node for name in used if isinstance(name, ComputedName)}
    for name in used:
        if name in unnamed and getattr(name, "node", None) != unnamed[name]:
            raise UsageError(f"{name} is both an expression and a column; name it in with_columns")
    added = {**computed, **unnamed, **(also or {})}
    rows = Map(plan, Evaluate(expressions=added)) if added else plan
    return KeyedInput(rows, tuple(map(str, names)), aggregates, list(unnamed))


def without(plan: Plan, names: Iterable[str]) -> Plan:
    dropped = dict.fromkeys(names)
    return Map(plan, Rename(dropped, strict=False)) if dropped else plan


def _keys(keys: Any, method: str) -> tuple[tuple[str, ...], dict[str, Node]]:
    if isinstance(keys, Mapping):
        nodes = {
            name: ColumnRef(key) if isinstance(key, str) else node_of(key, constant=False)
            for name, key in keys.items()
        }
        names = checked_names(list(keys), method)
        return names, {name: nodes[name] for name in names if nodes[name] != ColumnRef(name)}
    listed = [keys] if is_expression(keys) else keys
    if isinstance(listed, list | tuple) and any(map(is_expression, listed)):
        listed = [name_of(key) if is_expression(key) else key for key in listed]
    return checked_names(listed, method), {}


def _unshadowed(monoid: Any, keys: Mapping[str, Node]) -> Any:
    """An aggregate reads the input's columns, even those whose names a computed key takes."""
    if not isinstance(monoid, Monoid | Shift) or keys.keys().isdisjoint(monoid.columns):
        return monoid
    own = (ComputedName.of(ColumnRef(name)) if name in keys else name for name in monoid.columns)
    return monoid._variant(columns=tuple(own))
