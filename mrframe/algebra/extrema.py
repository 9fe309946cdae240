"""The least and the greatest value. A state is (whether there is a value, the value)."""

import math
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from mrframe.algebra.builtin import Aggregate, machine_dtype
from mrframe.algebra.monoid import Binding, Function

Maybe = tuple[bool, Any]


class _Extremum(Aggregate):
    def __init__(self, column: str | None, combine: Function) -> None:
        super().__init__([column], (False, None), combine, lift=just, finalize=value_or_none)

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        type_ = self._only(types)
        if pa.types.is_nested(type_):
            raise self._refusal(type_, "values that have an order")
        if (dtype := machine_dtype(type_)) is None:
            return Binding(self._variant(compiled=False), (type_,), type_)
        return Binding(self._variant(identity=(False, dtype.type(0))), (type_,), type_)


class Min(_Extremum):
    """The least value, in the column's own type; null when there is none.

    NaN propagates, and -0.0 is less than 0.0.

    >>> Min().reduce(["pear", "fig", None])
    'fig'
    """

    def __init__(self, column: str | None = None) -> None:
        super().__init__(column, _least)


class Max(_Extremum):
    """The greatest value, in the column's own type; null when there is none.

    NaN propagates, and 0.0 is greater than -0.0.

    >>> Max().reduce([1.0, float("nan"), 3.0])
    nan
    """

    def __init__(self, column: str | None = None) -> None:
        super().__init__(column, _greatest)


def just(value: Any) -> Maybe:
    return True, value


def value_or_none(state: Maybe) -> Any:
    return state[1] if state[0] else None


def precedes(x: Any, y: Any) -> bool:
    """x < y, with the two zeros told apart so that the order of the input cannot show."""
    if x == 0 and y == 0:
        return math.copysign(1.0, x) < math.copysign(1.0, y)
    return bool(x < y)


def _least(a: Maybe, b: Maybe) -> Maybe:
    return b if b[0] and (not a[0] or b[1] != b[1] or precedes(b[1], a[1])) else a


def _greatest(a: Maybe, b: Maybe) -> Maybe:
    return b if b[0] and (not a[0] or b[1] != b[1] or precedes(a[1], b[1])) else a
