"""The product of monoids: a tuple of states, each combined by its own monoid."""

import copy
from collections import namedtuple
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import pyarrow as pa

from mrframe.algebra.builtin import is_number
from mrframe.algebra.monoid import Binding, Function, Monoid
from mrframe.errors import UsageError


def compose(*monoids: Monoid, **named: Monoid) -> Monoid:
    """One monoid that does the work of several. Its result is a tuple, or a named one.

    The parts take the same values, unless they have columns of their own; then a row with a null
    in any part's column is skipped. It is compiled when every part is, over columns of numbers.

    >>> from mrframe import Max, Min
    >>> compose(low=Min(), high=Max()).reduce([3, 1, 2])
    Result(low=1, high=3)
    """
    parts = monoids or tuple(named.values())
    if bool(monoids) == bool(named) or not all(isinstance(part, Monoid) for part in parts):
        raise UsageError("compose takes one or more monoids, either all named or none")
    return _Composed(parts, tuple(named))


class _Composed(Monoid):
    def __init__(self, parts: Sequence[Monoid], names: tuple[str, ...]) -> None:
        self._parts, self._names = tuple(parts), names
        self._own_columns = tuple(dict.fromkeys(name for part in parts for name in part.columns))
        super().__init__(
            tuple(part.identity for part in parts),
            self._combine,
            update=self._update,
            finalize=self._finalize,
            commutative=all(part.commutative for part in parts),
            compiled=all(part.compiled for part in parts),
            name=f"compose[{', '.join(part.name or 'Monoid' for part in parts)}]",
        )
        self.columns = self._own_columns
        try:
            _result_type(names)
        except ValueError as error:
            raise UsageError(f"compose cannot use these names: {error}") from None

    def _places(self, part: Monoid, width: int) -> list[int]:
        """Which of a row's `width` values the part takes."""
        return [self._own_columns.index(name) for name in part.columns] or list(range(width))

    def _combine(self, a: tuple[Any, ...], b: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(part.combine(x, y) for part, x, y in zip(self._parts, a, b, strict=True))

    def _update(self, states: tuple[Any, ...], *row: Any) -> tuple[Any, ...]:
        def step(part: Monoid, state: Any) -> Any:
            values = [row[place] for place in self._places(part, len(row))]
            skipped = part._skips_none and any(value is None for value in values)
            return state if skipped else part._step(len(values))(state, *values)

        return tuple(map(step, self._parts, states))

    def _finalize(self, states: tuple[Any, ...]) -> tuple[Any, ...]:
        results = tuple(map(Monoid._result, self._parts, states))
        return _result_type(self._names)(*results) if self._names else results

    def _survey(self) -> Monoid | None:
        for part in self._parts:
            part._require_no_survey()
        return None

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        places = [self._places(part, len(types)) for part in self._parts]
        given = [tuple(types[place] for place in taken) for taken in places]
        bindings = [part._bind(taken) for part, taken in zip(self._parts, given, strict=True)]
        monoid = copy.copy(self)
        monoid.compiled = all(map(is_number, types)) and all(
            binding.monoid.compiled and binding.inputs in ((), taken)
            for binding, taken in zip(bindings, given, strict=True)
        )
        if monoid.compiled:
            vars(monoid).update(_fused(bindings, places, len(types), self._names))
        return Binding(monoid, tuple(types))


@cache
def _result_type(names: tuple[str, ...]) -> Any:
    make: Any = namedtuple
    result = make("Result", names)
    # The class cannot be imported, so a result pickles as a call that finds it again.
    result.__reduce__ = lambda self: (_named, (names, tuple(self)))
    return result


def _named(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _result_type(names)(*values)


def _fused(
    bindings: Sequence[Binding], places: Sequence[list[int]], width: int, names: tuple[str, ...]
) -> dict[str, Any]:
    """The three functions written out, since compiled code cannot loop over unlike parts."""
    scope: dict[str, Any] = {"__name__": __name__, "Result": _result_type(names)}

    def call(function: Function, *arguments: str) -> str:
        fixed, keywords = (
            (function.args, function.keywords) if isinstance(function, partial) else ((), {})
        )
        callee = constant(function.func if isinstance(function, partial) else function)
        named = [f"{key}={constant(value)}" for key, value in keywords.items()]
        return f"{callee}({', '.join([*map(constant, fixed), *arguments, *named])})"

    def constant(value: Any) -> str:
        scope[name := f"c{len(scope)}"] = value
        return name

    combines, updates, results = [], [], []
    for i, (binding, taken) in enumerate(zip(bindings, places, strict=True)):
        part, state = binding.monoid, f"a[{i}]"
        values = [f"x{place}" for place in taken] if binding.inputs else []
        combines.append(call(part.combine, state, f"b[{i}]"))
        if part.update is not None:
            updates.append(call(part.update, state, *values))
        else:
            lifted = call(part.lift, *values) if part.lift else f"({', '.join(values)})"
            updates.append(call(part.combine, state, lifted))
        results.append(call(part.finalize, state) if part.finalize else state)
    row = ", ".join(f"x{place}" for place in range(width))
    return {
        "identity": tuple(binding.monoid.identity for binding in bindings),
        "combine": eval(f"lambda a, b: ({', '.join(combines)},)", scope),
        "update": eval(f"lambda a, {row}: ({', '.join(updates)},)", scope),
        "finalize": eval(f"lambda a: {'Result' * bool(names)}({', '.join(results)},)", scope),
    }
