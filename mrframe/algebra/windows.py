"""`Window`, the rows that a scan aggregates for each row; and `Lag` and `Lead`."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from numbers import Integral
from typing import Any, ClassVar, Self

from mrframe.algebra.monoid import Input, column_name
from mrframe.errors import UsageError


@dataclass(frozen=True, eq=False)
class Window:
    """For each row of a `scan`: that row, and the earlier ones that have the same `keys`.

    Rows are in order of `order_by`, with nulls last and ties in input order. `last=3` keeps just
    this row and the two before it; `last=timedelta(hours=1)`, those less than an hour before it.
    """

    keys: Any = ()
    _: KW_ONLY
    order_by: Any = ()
    last: int | timedelta | None = None

    def __post_init__(self) -> None:
        if isinstance(self.order_by, Mapping):
            raise UsageError("order_by takes columns or expressions, and gives them no names")
        last = self.last
        is_span = isinstance(last, timedelta) and last > timedelta(0)
        if not (last is None or is_span or _is_count(last, least=1)):
            raise UsageError(f"last must be a positive number of rows or timedelta, not {last!r}")


class Shift:
    """A column's value `n` rows away in a `Window`'s order; null if its key has no such row."""

    direction: ClassVar[int]

    def __init__(self, column: Input, n: int = 1) -> None:
        if not _is_count(n, least=0):
            raise UsageError(f"{type(self).__name__} takes a number of rows, not {n!r}")
        self.columns, self.n = (column_name(column, type(self).__name__),), int(n)

    def _variant(self, **changes: Any) -> Self:
        variant = copy.copy(self)
        vars(variant).update(changes)
        return variant

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.columns[0]}{f', n={self.n}' * (self.n != 1)})"


class Lag(Shift):
    """In a `Window`: the column's value `n` rows before this one, or null."""

    direction = -1


class Lead(Shift):
    """In a `Window`: the column's value `n` rows after this one, or null."""

    direction = 1


def _is_count(value: object, least: int) -> bool:
    return (
        isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) < 2**62
    )
