"""Aggregates that take vectors, such as embeddings, and work on each coordinate apart."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.algebra.builtin import Aggregate, is_list, plain
from mrframe.algebra.monoid import Binding
from mrframe.errors import UsageError


class Coordinatewise(Aggregate):
    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        if not is_list(type_ := self._only(types)):
            return self._bind_number(type_)
        binding = self._bind_number(self._only([type_.value_type]))
        return replace(binding, coordinates=getattr(type_, "list_size", 0), kernel=None)

    @abstractmethod
    def _bind_number(self, type_: pa.DataType) -> Binding: ...


class Vector(np.ndarray[Any, Any]):
    """A vector among Python values. Unlike an array, it does not stretch to fit another."""

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        shapes = sorted({x.shape for x in inputs if isinstance(x, Vector)})
        if len(shapes) > 1:
            raise UsageError(f"vectors must have equal lengths, not {shapes[0]} and {shapes[1]}")
        result = getattr(ufunc, method)(*map(unwrapped, inputs), **options)
        return result.view(Vector) if isinstance(result, np.ndarray) else result


def addend(value: Any) -> Any:
    """A Python value in a form that adds without wrapping."""
    if not isinstance(value, list | tuple | np.ndarray):
        return plain(value)
    array = np.asarray(value)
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
    return np.array(value.tolist()) if isinstance(value, Vector) else value
