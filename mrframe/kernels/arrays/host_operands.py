"""Convert NumPy operands to the Arrow columns that a `FoldKernel` takes, and its results back."""

import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.algebra.builtin import is_list, is_number
from mrframe.algebra.extrema import ArgExtremum
from mrframe.algebra.monoid import Monoid
from mrframe.algebra.vectors import Coordinatewise, array_of
from mrframe.errors import UsageError
from mrframe.kernels import columns
from mrframe.kernels.arrays.operands import Operands, checked_array
from mrframe.kernels.compiling.state_layout import States
from mrframe.kernels.folding.binding import bind, kernel_of
from mrframe.kernels.folding.buffers import BufferFactory
from mrframe.kernels.folding.kernel import FoldKernel, StateBuffer
from mrframe.kernels.folding.trees import has_scalar_states
from mrframe.kernels.python_values import from_python


class HostOperands(Operands):
    """The operands of an `mr.arrays` call on the host, and the kernel that folds them."""

    def __init__(self, x: Any, op: str | Monoid, *, flat: bool = False) -> None:
        super().__init__(x, op, flat=flat)
        if not self.monoid.compiled and type(op) is Monoid and self.arrays[0].dtype.hasobject:
            self._refer_to_objects()

    def _arrays(self, x: Any, may_be_several: bool) -> list[NDArray[Any]]:
        several = may_be_several and x and np.ndim(x[0]) > 0
        return [checked_array(item) for item in (x if several else [x])]

    def _refer_to_objects(self) -> None:
        """Fold over the objects' positions, since a trip through Arrow would change them."""
        flat, step = [array.ravel() for array in self.arrays], self.monoid._step(len(self.arrays))
        self.monoid = copy.copy(self.monoid)
        self.monoid.update = lambda state, i: step(state, *[copy.deepcopy(a[i]) for a in flat])
        self.arrays = [np.arange(flat[0].size).reshape(self.shape)]

    def reordered(self, rows: NDArray[np.intp]) -> Self:
        """The operands with their rows in this order. ArgMin's positions stay as they were."""
        return self._with(columns=[array.take(column_of(rows)) for array in self.columns])

    @cached_property
    def columns(self) -> list[pa.Array]:
        flat = [array.ravel() for array in self.arrays]
        if isinstance(self.monoid, ArgExtremum) and len(flat) == 1:
            lanes = flat[0].size // max(self.lane, 1)
            flat.append(np.broadcast_to(np.arange(self.lane), (lanes, self.lane)).ravel())
        found = list(map(column_of, flat))
        if isinstance(self.monoid, Coordinatewise) and is_list(found[0].type):
            found[0] = columns.fixed_size(found[0], "x")
        return found

    @cached_property
    def _after_first_pass(self) -> Monoid:
        if (first_pass := self.monoid._first_pass()) is None:
            return self.monoid
        buffer = BufferFactory(bind(first_pass, [array.type for array in self.columns]))()
        buffer.extend(1)
        buffer.fold_all(self.arrays[0].size, self.columns)
        return self.monoid._after_first_pass(buffer.results()[0])

    @cached_property
    def kernel(self) -> FoldKernel:
        return kernel_of(bind(self._after_first_pass, [array.type for array in self.columns]))

    def buffer(self, groups: int) -> StateBuffer:
        buffer = BufferFactory(self.kernel.binding, keyed=groups != 1)(groups)
        buffer.extend(groups)
        return buffer

    def results(self, states: States) -> NDArray[Any]:
        """Finalize the states: to numbers, with more axes for tuples and arrays; or to objects."""
        kernel = self.kernel
        is_result = kernel.monoid.finalize is None and np.isscalar(kernel.monoid.identity)
        if is_result and has_scalar_states(kernel):
            return self.typed(states.view(kernel.dtype[0]))
        if kernel.dtype.hasobject and kernel.binding.result is None:
            return _from_objects(kernel.results(states))
        return self.typed(ndarray_of(kernel.finalize(states)))

    def typed(self, results: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            return results if self.dtype is None else results.astype(self.dtype, copy=False)


def column_of(array: NDArray[Any]) -> pa.Array:
    if array.dtype.kind in "biuf" and array.dtype.itemsize <= 8:
        return columns.from_numpy(array)
    try:
        if array.dtype.kind in "mM":
            return columns.from_times(array)
        return from_python(array.tolist())
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError) as error:
        raise UsageError(f"cannot reduce an array of {array.dtype}: {error}") from None


def ndarray_of(column: pa.Array) -> NDArray[Any]:
    """Convert to NumPy. A null is NaN among floats, and otherwise None, in an object array."""
    if is_number(column.type):
        values = columns.values(column)
        if not column.null_count:
            return values
        null = np.nan if values.dtype.kind == "f" else np.array(None)
        return np.where(columns.validity([column]), values, null)
    if pa.types.is_list(column.type) and len(column) and not column.null_count:
        items, offsets = columns.list_items(column)
        if not np.ptp(np.diff(offsets)):
            inner = ndarray_of(items)
            return inner.reshape(len(column), len(inner) // len(column), *inner.shape[1:])
    if pa.types.is_temporal(column.type):
        return column.to_numpy(zero_copy_only=False)  # type: ignore[no-any-return]
    return np.fromiter(column.to_pylist(), object, len(column))


def _from_objects(results: list[Any]) -> NDArray[Any]:
    objects = np.fromiter(results, object, len(results))
    try:
        numbers = array_of(results) if not any(isinstance(r, list) for r in results) else objects
    except ValueError:  # of unequal shapes
        return objects
    return numbers if numbers.dtype.kind in "biufc" else objects
