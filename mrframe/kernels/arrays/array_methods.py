"""The `mr.arrays` methods on the host. Operands come flat: `lanes` runs of `length` elements."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.algebra import schedules
from mrframe.errors import UsageError
from mrframe.kernels.arrays.host_operands import HostOperands, column_of, ndarray_of
from mrframe.kernels.compiling.state_layout import States
from mrframe.kernels.folding import trees
from mrframe.kernels.folding.kernel import Ids, Offsets
from mrframe.kernels.grouping import keys, segments
from mrframe.kernels.grouping.hash_table import KeyTable

CHUNK = 1 << 18  # elements that have a state of their own at one time
MAX_DENSE_KEYS = 1 << 28

Array = NDArray[Any]


def _finish(operands: HostOperands, states: States, whole: bool) -> Any:
    if not whole:
        return operands.results(states)
    return operands.results(states)[0] if operands.name else operands.kernel.results(states)[0]


def reduce_tree(operands: HostOperands, lanes: int, length: int, whole: bool) -> Any:
    kernel, arrays = operands.kernel, operands.columns
    if kernel.binding.ragged_buffer is not None:  # their results do not depend on any shape
        buffer = operands.buffer(lanes)
        if lanes == 1:
            buffer.fold_all(length, arrays)
        else:
            buffer.fold(np.arange(lanes, dtype=np.int32).repeat(length), arrays)
        results = operands.typed(ndarray_of(column := buffer.finalize()))
        return (results[0] if operands.name else column[0].as_py()) if whole else results
    if not (trees.has_scalar_states(kernel) or kernel.dtype.hasobject):
        # An array for each element would be huge.
        return reduce_left(operands, lanes, length, whole)
    step = max(CHUNK // max(length, 1), 1)
    parts = [
        trees.reduce_lanes(
            kernel,
            [a[first * length : (first + step) * length] for a in arrays],
            min(step, lanes - first),
            length,
        )
        for first in range(0, lanes, step)
    ]
    return _finish(operands, np.concatenate([kernel.empty(0), *parts], dtype=kernel.dtype), whole)


def reduce_left(operands: HostOperands, lanes: int, length: int, whole: bool) -> Any:
    if operands.name in ("sum", "prod"):
        results = _left_in_own_type(operands.arrays[0].reshape(lanes, length), operands.name)
        return results[0] if whole else results
    states = operands.kernel.empty(lanes)
    operands.kernel.fold_segments(states, np.arange(lanes + 1) * length, operands.columns)
    return _finish(operands, states, whole)


def _left_in_own_type(x: Array, name: str) -> Array:
    """A left fold in the input's type, by `accumulate`: NumPy's `reduce` is not sequential."""
    if x.dtype.kind == "b":
        raise UsageError(f"a left fold keeps the input's type, and bool has no {name}")
    ufunc = np.add if name == "sum" else np.multiply
    if not x.shape[1]:
        return np.full(len(x), ufunc.identity, x.dtype)
    total, step = x[:, :1], max(CHUNK // max(len(x), 1), 1)
    with np.errstate(all="ignore"):
        for start in range(1, x.shape[1], step):
            run = np.concatenate([total, x[:, start : start + step]], axis=1)
            total = ufunc.accumulate(run, axis=1, dtype=x.dtype)[:, -1:]
    return total[:, 0].copy()


def reduce_segments(operands: HostOperands, offsets: Offsets) -> Array:
    if operands.kernel.binding.ragged_buffer is not None:
        return _reduce_ids(operands, segments.ids_of(offsets), len(offsets) - 1)
    states = operands.kernel.empty(len(offsets) - 1)
    operands.kernel.fold_segments(states, offsets, operands.columns)
    return operands.results(states)


def scan_segments(operands: HostOperands, offsets: Offsets, exclusive: bool) -> Array:
    kernel = operands.kernel
    states = kernel.empty(len(offsets) - 1)
    return operands.results(kernel.scan_segments(states, offsets, operands.columns, exclusive))


def scan_lanes(
    operands: HostOperands, lanes: int, length: int, method: str, exclusive: bool
) -> Array:
    if method in schedules.SCANS:
        return scan_by_schedule(operands, lanes, length, method, exclusive)
    return scan_segments(operands, np.arange(lanes + 1) * length, exclusive)


def scan_by_schedule(
    operands: HostOperands, lanes: int, length: int, method: str, exclusive: bool
) -> Array:
    kernel, schedule = operands.kernel, schedules.SCANS[method](length)
    # One slot more, before the schedule's own, keeps the identity for an exclusive scan.
    slots = kernel.empty((schedule.slots + 1) * lanes).reshape(schedule.slots + 1, lanes)
    slots[1 : length + 1] = kernel.lift(operands.columns, lanes * length).reshape(lanes, length).T
    for _ in trees.run_rounds(kernel, slots[1:], schedule.rounds):
        pass
    first = (not schedule.inclusive) + (not exclusive)
    return operands.results(np.ascontiguousarray(slots[first : first + length].T).reshape(-1))


def repeat(results: Array, offsets: Offsets) -> Array:
    return results.repeat(np.diff(offsets), axis=0)


def reduce_by_key(operands: HostOperands, key: Array, strategy: str) -> tuple[Array, Array]:
    if key.dtype.hasobject and all(isinstance(item, str) for item in key):  # as pandas gives text
        key = key.astype(np.dtypes.StringDType())
    elif hasattr(key.dtype, "na_object") and not all(isinstance(item, str) for item in key):
        raise UsageError("keys that are text cannot be missing")
    if key.dtype.kind not in "biufmMSUT":
        raise UsageError(f"keys must be numbers, times, text or bytes, not {key.dtype}")
    if not len(key):
        return key, reduce_segments(operands, np.zeros(1, np.int64))
    if strategy == "auto":
        strategy = "dense" if _span(key) <= min(4 * len(key), MAX_DENSE_KEYS) else "hash"
    distinct, results = STRATEGIES[strategy](operands, key)
    return distinct + 0 if key.dtype.kind == "f" else distinct, results  # -0.0 is 0.0


def _span(key: Array) -> float:
    return int(key.max()) - int(key.min()) + 1 if key.dtype.kind in "iub" else np.inf


def _dense(operands: HostOperands, key: Array) -> tuple[Array, Array]:
    if (span := _span(key)) > MAX_DENSE_KEYS:
        raise UsageError(f"strategy='dense' needs integer keys that span at most {MAX_DENSE_KEYS}")
    low = np.asarray(key.min())
    places = key.astype(np.int32) - low.astype(np.int32)  # wraps to the right difference
    used = np.zeros(int(span), np.bool_)
    used[places] = True
    taken = np.flatnonzero(used)
    ids = places if len(taken) == span else (used.cumsum(dtype=np.int32) - 1)[places]
    return taken.astype(key.dtype) + low, _reduce_ids(operands, ids, len(taken))


def _hash(operands: HostOperands, key: Array) -> tuple[Array, Array]:
    table = KeyTable()
    words = key.view(np.int64) if key.dtype.kind in "mM" else key
    pieces = [words[start : start + CHUNK] for start in range(0, len(key), CHUNK)]
    ids = np.concatenate([table.ids(keys.encode([column_of(piece)])) for piece in pieces])
    rows = np.empty(table.count, np.int64)
    rows[ids] = np.arange(len(ids))  # any row of each key
    order = np.argsort(key[rows])
    return key[rows[order]], _reduce_ids(operands, ids, table.count)[order]


def _sort(operands: HostOperands, key: Array) -> tuple[Array, Array]:
    order = np.argsort(key, kind="stable")
    key = key[order]
    differs = (key[1:] != key[:-1]) & (key[:-1] == key[:-1])  # NaNs come last, and are one key
    offsets = np.concatenate([[0], np.flatnonzero(differs) + 1, [len(key)]])
    return key[offsets[:-1]], reduce_segments(operands.reordered(order), offsets)


def _reduce_ids(operands: HostOperands, ids: Ids, groups: int) -> Array:
    buffer = operands.buffer(groups)
    buffer.fold(ids, operands.columns)
    if operands.kernel.binding.ragged_buffer is not None:
        return operands.typed(ndarray_of(buffer.finalize()))
    return operands.results(buffer.packed())


STRATEGIES = {"dense": _dense, "hash": _hash, "sort": _sort}
