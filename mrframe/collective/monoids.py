"""Any `Monoid` as a reduction: each element of the result folds that element of every rank."""

import copy
from contextlib import suppress
from functools import partial
from numbers import Number
from types import FunctionType
from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.algebra.builtin import is_number
from mrframe.algebra.monoid import Monoid
from mrframe.collective.executor import SEGMENT_BYTES
from mrframe.collective.operands import BFLOAT16, Array, dtype_name
from mrframe.collective.reductions import Reduction, narrow, widen
from mrframe.errors import CompileError, UsageError
from mrframe.kernels import columns
from mrframe.kernels.compiling.capture import fingerprint
from mrframe.kernels.compiling.tuples import leaves
from mrframe.kernels.folding.binding import bind, kernel_of

_OBJECT = np.dtype(object)
_PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic)
_ONE_AT_A_TIME = (
    "an array gives one value at a time, each to a state of its own; to fold whole vectors or rows "
    "into one state, use mr.Accumulator"
)


def monoid_reduction(monoid: Monoid, dtype: np.dtype[Any]) -> Reduction:
    if len(monoid.columns) > 1:
        raise UsageError(f"{monoid} takes several columns, but {_ONE_AT_A_TIME}")
    try:
        return CompiledReduction(monoid, dtype) if monoid.compiled else PythonReduction(monoid)
    except CompileError as error:
        if any(isinstance(leaf, np.ndarray) for _, leaf in leaves(monoid.identity)):
            error.args = (f"{error}. Note that {_ONE_AT_A_TIME}",)
        raise


def describe_monoid(monoid: Monoid) -> str:
    """A monoid's name, and a digest that tells apart two definitions with the same name.

    The digest covers the code and the plain values that it closes over. What `lift` closes over is
    left out, since it may rightly differ: the rank, for instance.
    """
    identity = monoid.identity if _is_plain(monoid.identity) else type(monoid.identity).__name__
    parts = [identity, monoid.commutative, monoid.compiled]
    parts += [_definition(monoid.combine), _definition(monoid.finalize)]
    parts += [_definition(monoid.lift)[0], _definition(monoid.update)[0]]
    parts += map(describe_monoid, getattr(monoid, "_parts", ()))  # of a composed one
    return f"{monoid} #{fingerprint(parts)[:8]}"


def _definition(function: Any, within: tuple[Any, ...] = ()) -> tuple[Any, list[Any]]:
    """A function's code, and the values and functions bound to it. `within` ends recursion."""
    bound: list[Any] = []
    within = (*within, function)
    while isinstance(function, partial):
        bound += [*function.args, *function.keywords.values()]
        function = function.func
    bound += getattr(function, "__defaults__", None) or ()
    bound += [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]
    name = getattr(function, "__name__", type(function).__name__)
    inner = [f for f in bound if isinstance(f, partial | FunctionType) and f not in within]
    given = [*filter(_is_plain, bound), *(_definition(f, within) for f in inner)]
    return getattr(function, "__code__", name), given


def _is_plain(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return isinstance(value, _PLAIN) or (
        isinstance(value, np.ndarray) and not value.dtype.hasobject
    )


class _MonoidReduction(Reduction):
    """The base of reductions by a `Monoid` on the CPU."""

    _monoid: Monoid

    def check_out(self, out: Array) -> None:
        """Accept any dtype: only the results can show whether they fit, so `store` checks."""

    def of_nothing(self, shape: tuple[int, ...], out: Array | None) -> Array:
        results = self._of_nothing(int(np.prod(shape))).reshape(shape)
        if out is None:
            return self.present(results)
        self.store(results, out)
        return out

    def _of_nothing(self, count: int) -> Array:
        return _objects([self._monoid._result(self._monoid._empty()) for _ in range(count)])

    def store(self, results: Array, out: Array) -> None:
        """Copy results to `out`. Floats may be rounded to fit; any other change is an error."""
        results = results if out.dtype == _OBJECT else _numeric(results)
        rounds = results.dtype.kind in "biuf" and (out.dtype.kind == "f" or out.dtype == BFLOAT16)
        if rounds and out.dtype == BFLOAT16:
            narrow(results.astype(np.float32), out)
        elif rounds or out.dtype in (results.dtype, _OBJECT):
            out[...] = results
        else:
            if results.dtype.kind in "biuf" and out.dtype.kind in "biuc":
                out[...] = results
                if np.array_equal(out, results):
                    return
            raise UsageError(f"{dtype_name(out.dtype)} cannot hold the results of {self._monoid}")


class CompiledReduction(_MonoidReduction):
    """A compiled monoid's reduction. Its states are records, which are sent as opaque bytes."""

    def __init__(self, monoid: Monoid, dtype: np.dtype[Any]) -> None:
        if dtype != BFLOAT16 and (dtype.kind not in "biuf" or dtype.itemsize > 8):
            raise UsageError(f"{monoid} is compiled, so it takes numbers, not {dtype_name(dtype)}")
        self._input = np.dtype(np.float32) if dtype == BFLOAT16 else dtype.newbyteorder("=")
        self._monoid = monoid
        self._kernel = kernel_of(bind(monoid, [pa.from_numpy_dtype(self._input)]))
        self.state = np.dtype(f"V{self._kernel.dtype.itemsize}")
        if self.state.itemsize > SEGMENT_BYTES:
            raise UsageError(f"a state of {monoid} is over the limit of {SEGMENT_BYTES} bytes")
        # Every loop compiles now, while failing to does not leave the other ranks halfway.
        nothing = np.empty(0, self.state)
        self.lift(np.empty(0, dtype), nothing)
        self.combine(nothing, nothing, nothing)
        type_ = self._kernel.finalize(self._records(nothing)).type
        self.result = np.dtype(type_.to_pandas_dtype()) if is_number(type_) else _OBJECT

    def lift(self, values: Array, states: Array) -> None:
        records = self._records(states)
        self._kernel.clear(records)
        column = columns.from_numpy(_widened(values).astype(self._input, copy=False).ravel())
        self._kernel.fold_each(records, [column])

    def combine(self, left: Array, right: Array, out: Array) -> None:
        # `left` is either `out` or a message that is ours to overwrite.
        self._kernel.merge(self._records(left), self._records(right))
        if out is not left:
            out[...] = left

    def lower(self, states: Array, out: Array) -> None:
        self.store(self._results(self._records(states)).reshape(out.shape), out)

    def _of_nothing(self, count: int) -> Array:
        return self._results(self._kernel.empty(count))

    def _records(self, states: Array) -> Array:
        return states.reshape(-1).view(self._kernel.dtype)

    def _results(self, records: Array) -> Array:
        if self.result == _OBJECT:
            return _objects(self._kernel.results(records))
        column = self._kernel.finalize(records)
        results = columns.storage(column).view(self.result)
        if not column.null_count:
            return results
        missing = np.nan if self.result.kind == "f" else np.array(None)
        return np.where(columns.validity([column]), results, missing)


class PythonReduction(_MonoidReduction):
    """An interpreted monoid's reduction. Its states are Python objects, which are sent pickled."""

    state = result = _OBJECT

    def __init__(self, monoid: Monoid) -> None:
        self._monoid = monoid
        self.combine = np.frompyfunc(monoid.combine, 2, 1)

    def check_operand(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        if shape and not dtype.hasobject and _broadcasts(self._monoid, shape[-1]):
            raise UsageError(f"{self._monoid} takes whole vectors, but {_ONE_AT_A_TIME}")

    def lift(self, values: Array, states: Array) -> None:
        items = _widened(values).ravel().tolist()
        if values.dtype.hasobject:  # `combine` may change a state, and a value may be its state
            items = [copy.deepcopy(item) for item in items]
        step, empty = self._monoid._step(), self._monoid._empty
        states.reshape(-1)[:] = _objects([step(empty(), item) for item in items])

    def lower(self, states: Array, out: Array) -> None:
        results = _objects([self._monoid._result(state) for state in states.ravel()])
        self.store(results.reshape(out.shape), out)

    def present(self, results: Array) -> Array:
        return _numeric(results)


def _broadcasts(monoid: Monoid, length: int) -> bool:
    """Whether a monoid over vectors of this length would broadcast a lone number to a vector."""
    for path, empty in leaves(monoid.identity):
        if isinstance(empty, np.ndarray) and length > 1 and empty.shape[-1:] == (length,):
            with suppress(Exception):  # whatever it raises, it does not take both
                of_number, of_vector = (
                    dict(leaves(monoid._step()(monoid._empty(), value)))[path]
                    for value in (2, np.full(length, 2))
                )
                filled = np.all(of_number != empty) and len(np.unique(of_number)) == 1
                if filled and np.array_equal(of_number, of_vector):
                    return True
    return False


def _widened(values: Array) -> Array:
    """`values`, with bfloat16 converted to float32."""
    if values.dtype != BFLOAT16:
        return values
    widen(values, singles := np.empty(values.shape, np.float32))
    return singles


def _objects(items: list[Any]) -> Array:
    return np.fromiter(items, object, len(items))


def _numeric(results: Array) -> Array:
    """An array of objects as one of numbers, if they all are and that changes none of them."""
    if results.dtype != _OBJECT or not results.size:
        return results
    items = results.ravel().tolist()
    if not all(issubclass(kind, Number | np.bool_) for kind in set(map(type, items))):
        return results
    numbers = np.array(items)
    same = all(a == b or a != a for a, b in zip(items, numbers.tolist(), strict=True))
    return numbers.reshape(results.shape) if same else results
