"""Aggregates that take vectors, such as embeddings, and work on each coordinate apart."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from decimal import MAX_PREC, Context, Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.algebra.builtin import Aggregate, is_list, plain
from mrframe.algebra.monoid import Binding
from mrframe.errors import UsageError

UNROUNDED = Context(MAX_PREC)


class Coordinatewise(Aggregate):
    """Base of the aggregates that take numbers, or vectors one coordinate at a time."""

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        if not is_list(type_ := self._only(types)):
            return self._bind_number(type_)
        binding = self._bind_number(self._only([type_.value_type]))
        return replace(binding, coordinates=getattr(type_, "list_size", 0), ragged_buffer=None)

    @abstractmethod
    def _bind_number(self, type_: pa.DataType) -> Binding: ...


class Vector(np.ndarray[Any, Any]):
    """A NumPy array that refuses to broadcast, for vectors that are folded in Python."""

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        shapes = sorted({x.shape for x in inputs if isinstance(x, Vector)})
        if len(shapes) > 1:
            raise UsageError(f"vectors must have equal lengths, not {shapes[0]} and {shapes[1]}")
        if ufunc in (np.add, np.subtract) and any(np.ndim(x) == 0 and x != 0 for x in inputs):
            raise UsageError("vectors must have equal lengths, but some values are single numbers")
        result = getattr(ufunc, method)(*map(unwrapped, inputs), **options)
        return result.view(Vector) if isinstance(result, np.ndarray) else result


class _Unrounded(Decimal):
    """A Decimal that adds exactly, whatever the precision of the thread's context."""

    def __add__(self, other: Any) -> Decimal:
        return _Unrounded(UNROUNDED.add(self, other))

    __radd__ = __add__


def addend(value: Any) -> Any:
    """A Python value in a form that adds without wrapping or rounding."""
    if type(value) is int or type(value) is float:
        return value
    if not isinstance(value, list | tuple | np.ndarray):
        return _Unrounded(value) if isinstance(value, Decimal) else plain(value)
    array = value if isinstance(value, np.ndarray) else array_of(value)
    return array.astype(np.float64 if array.dtype.kind == "f" else object).view(Vector)


def real(value: Any) -> Any:
    if isinstance(value, str | bytes):
        raise TypeError(f"expected a number, not {value!r}")
    if isinstance(value, list | tuple | np.ndarray):
        return np.array(value, np.float64).view(Vector)
    return float(value)


def unwrapped(value: Any) -> Any:
    return value.view(np.ndarray) if isinstance(value, Vector) else value


def finished(value: Any) -> Any:
    """A result as the caller gets it: a vector in the narrowest type that holds it."""
    if isinstance(value, _Unrounded):
        return Decimal(value)
    return array_of(value.tolist()) if isinstance(value, Vector) else value


def array_of(items: Any) -> NDArray[Any]:
    """As `np.array`, which makes floats of some integers that int64 cannot hold."""
    array = np.array(items)
    if array.dtype.kind == "f" and np.any(abs(array) >= 2**53):
        objects = np.array(items, object)
        if all(isinstance(item, int | np.integer) for item in objects.flat):
            return objects
    return array
