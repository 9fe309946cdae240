"""The `mr.arrays` methods on a GPU, with the same interface as `array_methods`.

CuPy's own routines, which are CUB's and Thrust's, do what they do exactly: integer sums, products
and extremes of a whole array, and stable sorts. Its float routines flush small numbers to zero,
and do not promise to repeat.
"""

import operator
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.algebra.builtin import Aggregate
from mrframe.algebra.extrema import ArgExtremum
from mrframe.algebra.monoid import Monoid
from mrframe.errors import UsageError
from mrframe.kernels.arrays.operands import Operands, checked_array
from mrframe.kernels.compiling.tuples import like
from mrframe.kernels.cuda.device import CuArray, as_cupy, cupy, current_gpu, is_on_device
from mrframe.kernels.cuda.fold_kernel import DeviceKernel, Rows, Segments, sorted_segments
from mrframe.kernels.cuda.program import POSITION
from mrframe.kernels.cuda.units import rescale, rescaling
from mrframe.kernels.folding.binding import bind

_CUB_ROWS = 2**31  # CuPy hands CUB the length as an int


def device_array(x: Any) -> CuArray:
    """`x` as a numeric array on the current device. Offsets and keys may come from the host."""
    array = as_cupy(x) if is_on_device(x) else checked_array(x)
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise UsageError(f"a GPU takes booleans, integers or floats, not {array.dtype}")
    if isinstance(array, np.ndarray):
        return cupy().asarray(array)
    if array.device.id != (current := current_gpu()):
        raise UsageError(f"the arrays are on different GPUs: {current} and {array.device.id}")
    return array


def array_kernel(monoid: Monoid, dtypes: tuple[np.dtype[Any], ...]) -> DeviceKernel:
    types, given = list(map(pa.from_numpy_dtype, dtypes)), list[Any](range(len(dtypes)))
    if isinstance(monoid, ArgExtremum) and len(dtypes) == 1:
        types, given = [*types, pa.int64()], [*given, POSITION]
    return DeviceKernel.over(bind(monoid, types), dtypes, given)


# Finding a definition by its code takes longer than most kernels do. But a user's functions may
# refer to globals that have changed, so only mrframe's own are known by their identity.
_built_in_kernel = lru_cache(64)(array_kernel)


def _is_built_in(monoid: Monoid) -> bool:
    parts = getattr(monoid, "_parts", ())
    return (isinstance(monoid, Aggregate) and type(monoid).__module__.startswith("mrframe.")) or (
        bool(parts) and all(map(_is_built_in, parts))
    )


class DeviceOperands(Operands):
    """The operands of an `mr.arrays` call on a GPU, and the kernel that folds them."""

    def _arrays(self, x: Any, may_be_several: bool) -> list[CuArray]:
        if isinstance(x, tuple) and not may_be_several:
            raise UsageError("a tuple of arrays needs a Monoid that takes as many values")
        items = x if may_be_several else [x]
        if not all(map(is_on_device, items)):
            raise UsageError("some of the arrays are on a GPU and some are not")
        return list(map(device_array, items))

    @cached_property
    def rows(self) -> Rows:
        return Rows([cupy().ascontiguousarray(array).reshape(array.size) for array in self.arrays])

    @cached_property
    def kernel(self) -> DeviceKernel:
        monoid, dtypes = self.monoid, tuple(array.dtype for array in self.arrays)
        if (first_pass := monoid._first_pass()) is not None:
            kernel = array_kernel(first_pass, dtypes)
            found = kernel.reduce(self.rows, Segments.lanes(1, self.arrays[0].size))
            monoid = monoid._after_first_pass(
                kernel.program.layout.unpack(kernel.to_host(found)[0])
            )
        ours = self.name is not None or _is_built_in(monoid)
        return (_built_in_kernel if ours else array_kernel)(monoid, dtypes)

    def finished(self, states: CuArray, whole: bool = False) -> Any:
        """Finalize the states. A plain tuple becomes a last axis, unless there is one result."""

        def finish(part: Any) -> Any:
            if not isinstance(part, tuple):
                part = part if self.dtype is None else _converted(part, self.dtype)
                return part[0] if whole else part
            items = list(map(finish, part))
            stacks = not (whole or hasattr(part, "_fields")) and all(
                not isinstance(item, tuple) and item.shape == items[0].shape for item in items
            )
            if not stacks:
                return like(part, items)
            common = np.result_type(*(item.dtype for item in items))
            return cupy().stack([_converted(item, common) for item in items], 1)

        return finish(self.kernel.finalize(states))

    @property
    def suits_cub(self) -> bool:
        """Whether this is a named op on integers, which no order of work can change."""
        named, x = self.name is not None and self.monoid.name == self.name, self.arrays[0]
        return named and x.dtype.kind in "iu" and 0 < x.size < _CUB_ROWS


def _converted(array: CuArray, dtype: np.dtype[Any]) -> CuArray:
    """As `astype`, which would flush a small float32 on its way to or from float64."""
    if {array.dtype.char, dtype.char} != {"f", "d"}:
        return array.astype(dtype, copy=False)
    out = cupy().empty(array.shape, dtype)
    rescale(rescaling(array.dtype, dtype), cupy().ascontiguousarray(array), out)
    return out


def reduce_tree(operands: DeviceOperands, lanes: int, length: int, whole: bool) -> Any:
    if whole and operands.suits_cub and operands.name != "mean":
        return getattr(operands.rows.columns[0], str(operands.name))()
    states = operands.kernel.reduce(operands.rows, Segments.lanes(lanes, length))
    return operands.finished(states, whole)


def reduce_left(operands: DeviceOperands, lanes: int, length: int, whole: bool) -> Any:
    if operands.name in ("sum", "prod"):
        dtype = operands.arrays[0].dtype
        operands = operands.using(_in_own_type(operands.name, dtype, length > 0), dtype)
    states = operands.kernel.reduce(operands.rows, Segments.lanes(lanes, length), left=True)
    return operands.finished(states, whole)


@cache
def _in_own_type(name: str, dtype: np.dtype[Any], has_values: bool) -> Monoid:
    if dtype.kind == "b" or dtype == np.float16:
        raise UsageError(f"a left fold keeps the input's type, and a GPU has no {name} of {dtype}")
    # To start from -0.0 is to start from the first element.
    zero = -0.0 if has_values else 0.0
    identity, combine = (zero, operator.add) if name == "sum" else (1, operator.mul)
    return Monoid(dtype.type(identity), combine, compiled=True, name=name)


def reduce_segments(operands: DeviceOperands, offsets: CuArray) -> Any:
    segments = Segments.at(offsets, operands.arrays[0].size)
    return operands.finished(operands.kernel.reduce(operands.rows, segments))


def scan_segments(operands: DeviceOperands, offsets: CuArray, exclusive: bool) -> Any:
    segments = Segments.at(offsets, operands.arrays[0].size)
    return operands.finished(operands.kernel.scan(operands.rows, segments, exclusive))


def scan_lanes(
    operands: DeviceOperands, lanes: int, length: int, method: str, exclusive: bool
) -> Any:
    if method not in ("auto", "left"):
        raise UsageError(f"on a GPU, method must be auto or left, not {method!r}")
    if lanes == 1 and not exclusive and operands.suits_cub and operands.name == "sum":
        return operands.rows.columns[0].cumsum()
    segments, kernel = Segments.lanes(lanes, length), operands.kernel
    return operands.finished(kernel.scan(operands.rows, segments, exclusive, left=method == "left"))


def repeat(results: CuArray, offsets: CuArray) -> CuArray:
    cp = cupy()
    rows = cp.arange(offsets[-1].item(), dtype=np.int64)
    return results[cp.searchsorted(offsets[1:], rows, "right")]


def reduce_by_key(operands: DeviceOperands, key: CuArray, strategy: str) -> tuple[CuArray, Any]:
    codes = _sortable(key)
    order, segments, distinct = sorted_segments(codes)
    states = operands.kernel.reduce(operands.rows._replace(order=order), segments)
    return _from_sortable(distinct, key.dtype), operands.finished(states)


def _sortable(key: CuArray) -> CuArray:
    """Integers that sort as the keys do. The zeros are one key, and the NaNs one more, the last."""
    if key.dtype.kind != "f":
        return key.view(np.uint8) if key.dtype.kind == "b" else key
    cp, kind = cupy(), np.dtype(f"i{key.dtype.itemsize}")
    infinity, nan = np.array([np.inf, np.nan], key.dtype).view(kind)
    bits = key.view(kind)
    size = bits & kind.type(np.iinfo(kind).max)
    return cp.where(size > infinity, nan, cp.where(bits < 0, -size, size))


def _from_sortable(codes: CuArray, dtype: np.dtype[Any]) -> CuArray:
    if dtype.kind == "f":
        sign = codes.dtype.type(np.iinfo(codes.dtype).min)
        codes = cupy().where(codes < 0, -codes | sign, codes)
    return codes.view(dtype)
