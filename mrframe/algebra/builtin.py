"""What the built-in aggregates share."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.algebra.monoid import Binding, Monoid
from mrframe.errors import UsageError

INT64_DIGITS = 18  # a decimal of at most this precision is stored in what an int64 can hold


class Aggregate(Monoid):
    """A built-in monoid. As constructed it folds Python values; `_bind` types it for a column."""

    _skips_none = True

    def __init__(
        self,
        columns: Sequence[str | None],
        identity: Any,
        combine: Callable[[Any, Any], Any],
        *,
        commutative: bool = True,
        **functions: Any,
    ) -> None:
        name = type(self).__name__
        super().__init__(
            identity, combine, commutative=commutative, compiled=True, name=name, **functions
        )
        self.columns = self.on(*(column for column in columns if column is not None)).columns

    def _variant(self, **changes: Any) -> Monoid:
        variant = copy.copy(self)
        vars(variant).update(changes)
        return variant

    def _only(self, types: Sequence[pa.DataType]) -> pa.DataType:
        """The type of the single input; a column of nothing but nulls counts as integers."""
        if len(types) != 1:
            raise UsageError(f"{self} needs one column, as in mr.{self.name}('x')")
        return pa.int64() if pa.types.is_null(types[0]) else types[0]

    def _numeric(self, type_: pa.DataType) -> pa.DataType:
        """The type to read a column as, for an aggregate that works in floats."""
        if pa.types.is_decimal(type_) or pa.types.is_null(type_):
            return pa.float64()
        if not is_number(type_):
            raise self._refusal(type_, "numbers")
        return pa.uint8() if pa.types.is_boolean(type_) else type_

    def _refusal(self, type_: pa.DataType, wanted: str) -> UsageError:
        where = f"column {self.columns[0]!r}" if len(self.columns) == 1 else "its input"
        return UsageError(f"{self} needs {wanted}, but {where} holds {type_}")

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        return Binding(self, (self._numeric(self._only(types)),), pa.float64())


def is_number(type_: pa.DataType) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)
    return any(is_kind(type_) for is_kind in kinds)


def machine_dtype(type_: pa.DataType) -> np.dtype[Any] | None:
    """How compiled code sees a value of this type, or None if it cannot."""
    if pa.types.is_float16(type_) or pa.types.is_float32(type_):
        return np.dtype(np.float32)
    if is_number(type_):
        return np.dtype(str(type_))
    if pa.types.is_decimal(type_):
        return np.dtype(np.int64) if type_.precision <= INT64_DIGITS else None
    if pa.types.is_temporal(type_) and not pa.types.is_interval(type_):
        return np.dtype(f"int{type_.bit_width}")
    return None


def plain(value: Any) -> Any:
    """A NumPy scalar as Python's own, which neither wraps nor rounds to a narrow type."""
    return value.item() if isinstance(value, np.number | np.bool_) else value
