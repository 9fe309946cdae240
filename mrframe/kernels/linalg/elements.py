"""Check and encode a user's arrays as the elements of a `Multiplier`, and decode its results."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from mrframe.algebra import builtin_semirings as builtin
from mrframe.algebra.builtin_semirings import HIGHEST, LOWEST, TOO_HIGH, TOO_LOW, Builtin
from mrframe.algebra.semiring import Semiring
from mrframe.errors import CompileError, NumericError, UsageError
from mrframe.kernels.arrays.operands import checked_array
from mrframe.kernels.compiling.state_layout import keeps_kind
from mrframe.kernels.linalg.matrices import (
    Array,
    BlasMultiplier,
    CompiledMultiplier,
    Multiplier,
    PythonMultiplier,
)


class Encoding:
    """Converts elements to and from a multiplier's type. This base class only casts them."""

    def __init__(self, multiplier: Multiplier) -> None:
        self.multiplier = multiplier

    def encode(self, array: Array) -> Array:
        return array.astype(self.multiplier.dtype, copy=False)

    def decode(self, array: Array) -> Array:
        return array

    def overflows(self, array: Array) -> bool:
        """Whether these elements have lost a value, which further products would hide."""
        return False


def elements_of(x: Any, semiring: Semiring) -> Array:
    """An array that has an item for each element, even if the elements are tuples."""
    if isinstance(semiring, Builtin):
        return _numbers(x, semiring)
    if not semiring.add.compiled:
        return _objects(x, semiring.zero)
    dtype = _element_dtype(semiring)
    if dtype.names is None:
        return _cast(checked_array(x), dtype, semiring)
    fields = _fields(x, len(dtype.names), semiring)
    records = np.empty(fields[0].shape, dtype)
    for name, field in zip(dtype.names, fields, strict=True):
        records[name] = _cast(field, dtype[name], semiring)
    return records


def encoding_for(
    semiring: Semiring, operands: Sequence[Array], terms: int, *, chained: bool = False
) -> Encoding:
    """The encoding for sums of `terms` terms or, if `chained`, paths of twice as many edges."""
    if not semiring.add.compiled:
        return _ObjectEncoding(PythonMultiplier(semiring, np.dtype(object)))
    if not isinstance(semiring, Builtin):
        if chained:
            elements_of([semiring.one], semiring)  # or it would be truncated
        return Encoding(CompiledMultiplier(semiring, _element_dtype(semiring)))
    if semiring is builtin.or_and:
        return _BooleanEncoding(_multiplier(semiring, np.dtype(np.uint8)))
    if all(operand.dtype.kind in "biu" for operand in operands):
        return _IntegerEncoding(semiring, operands, terms, chained)
    return _FloatEncoding(semiring, operands)


class _BooleanEncoding(Encoding):
    """Encodes booleans as bytes, for `or_and`."""

    def encode(self, array: Array) -> Array:
        return array.astype(np.bool_, copy=False).view(np.uint8)

    def decode(self, array: Array) -> Array:
        return array.view(np.bool_)


class _FloatEncoding(Encoding):
    """Encodes floats as float32 or wider, and restores the operands' type in the result."""

    def __init__(self, semiring: Builtin, operands: Sequence[Array]) -> None:
        self._semiring, self._result = semiring, np.result_type(*operands)
        with_nan = semiring is not builtin.plus_times and any(map(has_nan, operands))
        super().__init__(_multiplier(semiring, np.promote_types(self._result, "f4"), with_nan))

    def encode(self, array: Array) -> Array:
        return _converted(array, self.multiplier.dtype, self._semiring)

    def decode(self, array: Array) -> Array:
        with np.errstate(over="ignore"):
            return array.astype(self._result, copy=False)


class _IntegerEncoding(Encoding):
    """Encodes integers so that results are exact or raise: as floats, for speed, if they fit."""

    def __init__(
        self, semiring: Builtin, operands: Sequence[Array], terms: int, chained: bool
    ) -> None:
        self._semiring, self._result = semiring, np.result_type(*operands)
        if semiring is builtin.max_plus:  # its zero is negative
            self._result = np.promote_types(self._result, np.int8)
        if all(operand.dtype.kind == "b" for operand in operands) or self._result.kind == "f":
            self._result = np.dtype(np.int64)
        sizes = [_largest(operand, semiring) for operand in operands]
        if not chained:
            bound = max(*sizes, semiring._machine_ops.bound(terms, *sizes))
        else:
            bound = 2 * terms * sizes[0] if semiring._skips_zero else HIGHEST
        exact = "float32" if bound <= 2**24 else "float64" if bound <= 2**53 else "int64"
        super().__init__(_multiplier(semiring, np.dtype(exact)))

    def encode(self, array: Array) -> Array:
        if array.dtype == np.uint64 and _largest(array, self._semiring) >= HIGHEST:
            raise NumericError(f"{self._semiring} takes no integers beyond int64; pass floats")
        return _converted(array, self.multiplier.dtype, self._semiring)

    def decode(self, array: Array) -> Array:
        limits, semiring = np.iinfo(self._result), self._semiring
        ends = [array == end for end in _infinities(array.dtype)] if semiring._skips_zero else []
        finite = np.where(ends[0] | ends[1], 0, array) if ends else array
        taken = bool(ends) and semiring is not builtin.max_min  # which makes no new values
        least, most = int(finite.min(initial=0)), int(finite.max(initial=0))
        if least < min(limits.min + taken, 0) or most > limits.max - taken or self.overflows(array):
            hint = f". If a large number stands for infinity, use {limits.max}" if ends else ""
            raise NumericError(
                f"a result of {semiring} does not fit {self._result}; "
                f"pass a wider type, or floats{hint}"
            )
        result = finite.astype(self._result, copy=False)
        for end, value in zip(ends, (limits.min, limits.max), strict=False):
            np.putmask(result, end, value)
        return result

    def overflows(self, array: Array) -> bool:
        if array.dtype != np.int64 or self._semiring is builtin.max_min:
            return False
        return bool(np.any((array == TOO_HIGH) | (array == TOO_LOW)))


class _ObjectEncoding(Encoding):
    """Keeps elements as Python objects, for a semiring that is not compiled."""

    def decode(self, array: Array) -> Array:
        """Convert to a numeric array if the elements are numbers that NumPy holds unchanged."""
        items = array.ravel().tolist()
        if all(isinstance(item, numbers.Number | np.bool_) for item in items):
            plain = np.array(items)
            if all(a == b or a != a for a, b in zip(items, plain.tolist(), strict=True)):
                return plain.reshape(array.shape)
        return array


def has_nan(array: Array) -> bool:
    return array.dtype.kind in "fc" and bool(np.isnan(array.min(initial=0)))


def _multiplier(semiring: Builtin, dtype: np.dtype[Any], with_nan: bool = False) -> Multiplier:
    kind = (
        BlasMultiplier
        if semiring is builtin.plus_times and dtype != np.int64
        else CompiledMultiplier
    )
    return kind(builtin.typed(semiring, dtype, with_nan), dtype)


def _numbers(x: Any, semiring: Builtin) -> Array:
    array = checked_array(x)
    kinds = "biufc" if semiring is builtin.plus_times else "biuf"
    if array.dtype.kind not in kinds or array.dtype.type in (np.longdouble, np.clongdouble):
        raise UsageError(f"{semiring} takes booleans, integers or floats, not {array.dtype}")
    if semiring is builtin.max_times and np.any(array < 0):
        raise UsageError("max_times takes no negative numbers, for which it is not a semiring")
    return array


def _infinities(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """What stands for -inf and for inf. An unsigned integer has only the second."""
    if dtype.kind not in "iu":
        return -math.inf, math.inf
    return np.iinfo(dtype).min if dtype.kind == "i" else -math.inf, np.iinfo(dtype).max


def _largest(array: Array, semiring: Builtin) -> int:
    """The greatest magnitude among these integers, but for those that stand for infinities."""
    least, most = int(array.min(initial=0)), int(array.max(initial=0))
    low, high = _infinities(array.dtype)
    if semiring._skips_zero and (least == low or most == high):
        return _largest(array * ((array != low) & (array != high)), semiring)
    return max(-least, most)


def _converted(array: Array, dtype: np.dtype[Any], semiring: Builtin) -> Array:
    """Cast to `dtype`, mapping whatever stands for an infinity to that type's own."""
    if array.dtype.kind not in "iu" or not semiring._skips_zero or array.dtype == dtype:
        return array.astype(dtype, copy=False)
    converted = array.astype(dtype)
    ends = (LOWEST, HIGHEST) if dtype == np.int64 else (-math.inf, math.inf)
    for theirs, ours in zip(_infinities(array.dtype), ends, strict=True):
        np.putmask(converted, array == theirs, ours)
    return converted


def _element_dtype(semiring: Semiring) -> np.dtype[Any]:
    """The elements' dtype: as in `StateLayout`, but with the field names that the user expects."""
    zero = semiring.zero
    leaves = zero if isinstance(zero, tuple) and zero else [zero]
    dtypes = [np.asarray(leaf).dtype for leaf in leaves if np.isscalar(leaf)]
    if len(dtypes) < len(leaves) or any(dtype.kind not in "biufc" for dtype in dtypes):
        raise CompileError(
            f"cannot compile {semiring}: its zero must be a number or a tuple of numbers, "
            f"not {zero!r}"
        )
    if not isinstance(zero, tuple):
        return dtypes[0]
    names = getattr(zero, "_fields", [f"f{k}" for k in range(len(zero))])
    return np.dtype(list(zip(names, dtypes, strict=True)), align=True)


def _fields(x: Any, count: int, semiring: Semiring) -> list[Array]:
    """Split into fields the tuples given as a structured array, on a last axis, or as they are."""
    if isinstance(x, np.ndarray) and x.dtype.names:
        fields = [checked_array(x[name]) for name in x.dtype.names]
    elif isinstance(x, np.ndarray) and not x.dtype.hasobject:
        fields = list(np.moveaxis(np.atleast_1d(checked_array(x)), -1, 0))
    else:  # by way of objects, so that each field gets a type of its own
        items = np.array(x.tolist() if isinstance(x, np.ndarray) else x, object, ndmin=1)
        fields = [checked_array(items[..., k].tolist()) for k in range(items.shape[-1])]
    if len(fields) != count:
        raise UsageError(f"each element of {semiring} is {count} numbers, not {len(fields)}")
    return fields


def _cast(array: Array, dtype: np.dtype[Any], semiring: Semiring) -> Array:
    """Cast to the type of a user's zero; raise if that would truncate or wrap."""
    fits = keeps_kind(array.dtype, dtype)
    if fits and array.size and dtype.kind in "iu" and not np.can_cast(array.dtype, dtype):
        fits = np.iinfo(dtype).min <= int(array.min()) and int(array.max()) <= np.iinfo(dtype).max
    if array.size and not fits:
        raise UsageError(
            f"the zero of {semiring} makes its elements {dtype}, "
            f"which cannot hold these {array.dtype} values"
        )
    return array.astype(dtype, copy=False)


def _objects(x: Any, zero: Any) -> Array:
    """An object array of elements. Lists and arrays are axes, unless the elements are such."""

    def is_axis(item: Any) -> bool:
        if isinstance(item, np.ndarray):
            return item.ndim > (zero.ndim if isinstance(zero, np.ndarray) else 0)
        if isinstance(item, tuple):
            return isinstance(zero, numbers.Number)
        return isinstance(item, list) and not isinstance(zero, list)

    if hasattr(x, "__array__") and not isinstance(zero, np.ndarray):
        return checked_array(x).astype(object, copy=False)
    items, shape = [x], list[int]()
    while items and all(map(is_axis, items)):
        if len(lengths := set(map(len, items))) > 1:
            raise UsageError(f"the rows' lengths differ: {sorted(lengths)}")
        items, shape = [item for axis in items for item in axis], [*shape, *lengths]
    return np.fromiter(items, object, len(items)).reshape(shape)
