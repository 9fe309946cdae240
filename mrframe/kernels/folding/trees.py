"""Run schedules over arrays of states, and reduce long columns by a tree of fixed shape.

The shape depends on the length alone. Each `BLOCK` of values, and what is left after the last, is
reduced by `schedules.tree`; then so are those results.
"""

from collections.abc import Iterable, Iterator
from typing import TypeGuard

import numpy as np

from mrframe.algebra import schedules
from mrframe.algebra.schedules import Round
from mrframe.kernels import columns
from mrframe.kernels.compiling.state_layout import States
from mrframe.kernels.folding.compiled_kernel import CompiledKernel
from mrframe.kernels.folding.kernel import Columns, FoldKernel
from mrframe.kernels.folding.monoid_codegen import BLOCK


def run_rounds(kernel: FoldKernel, slots: States, rounds: Iterable[Round]) -> Iterator[Round]:
    """Yield each round once it is done. A slot is a state, or a row of independent states."""
    for round_ in rounds:
        left, right, out, source, to = map(_as_slice, round_)
        combined, moved = kernel.copies(slots, left), kernel.copies(slots, source)
        kernel.merge(combined.reshape(-1), kernel.copies(slots, right).reshape(-1))
        columns.opaque(slots)[out] = columns.opaque(combined)
        columns.opaque(slots)[to] = columns.opaque(moved)
        yield round_


def has_scalar_states(kernel: FoldKernel) -> TypeGuard[CompiledKernel]:
    return isinstance(kernel, CompiledKernel) and not kernel.layout.has_arrays


def reduce_lanes(kernel: FoldKernel, arrays: Columns, lanes: int, length: int) -> States:
    """A state for each of `lanes` runs of `length` rows."""
    if not length:
        return kernel.empty(lanes)
    blocks, rest = divmod(length, BLOCK)
    totals = np.empty((lanes, blocks + bool(rest)), kernel.dtype)
    if blocks:
        whole = _part(arrays, lanes, 0, length - rest)
        dense = not any(array.null_count for array in arrays)
        if has_scalar_states(kernel) and dense:
            reduced = kernel.fold_blocks(lanes * blocks, whole)
        else:
            reduced = _reduce_rows(
                kernel, kernel.lift(whole, lanes * blocks * BLOCK).reshape(-1, BLOCK)
            )
        totals[:, :blocks] = reduced.reshape(lanes, blocks)
    if rest:
        lifted = kernel.lift(_part(arrays, lanes, length - rest, length), lanes * rest)
        totals[:, blocks] = _reduce_rows(kernel, lifted.reshape(lanes, rest))
    return _reduce_rows(kernel, totals)


def _reduce_rows(kernel: FoldKernel, states: States) -> States:
    slots = np.ascontiguousarray(columns.opaque(states).T).view(kernel.dtype)
    rounds = schedules.tree(len(slots), commutative=kernel.monoid.commutative)
    for _ in run_rounds(kernel, slots, rounds):
        pass
    return slots[0]  # type: ignore[no-any-return]


def _part(arrays: Columns, lanes: int, start: int, stop: int) -> Columns:
    """Those rows of every lane."""
    if lanes == 1:
        return [array[start:stop] for array in arrays]
    if not arrays or (stop - start) * lanes == len(arrays[0]):
        return arrays
    firsts = np.arange(0, len(arrays[0]), len(arrays[0]) // lanes)
    rows = columns.from_numpy((firsts[:, None] + np.arange(start, stop)).ravel())
    return [array.take(rows) for array in arrays]


def _as_slice(slots: range) -> slice:
    if not slots:
        return slice(0)
    return slice(slots.start, None if slots.stop < 0 else slots.stop, slots.step)
