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
from mrframe.kernels.folding.compiled_folder import CompiledFolder
from mrframe.kernels.folding.folder import Columns, Folder
from mrframe.kernels.folding.monoid_authoring import BLOCK


def run_rounds(folder: Folder, slots: States, rounds: Iterable[Round]) -> Iterator[Round]:
    """Yield each round once it is done. A slot is a state, or a row of independent states."""
    for round_ in rounds:
        left, right, out, source, to = map(_as_slice, round_)
        combined, moved = folder.copies(slots, left), folder.copies(slots, source)
        folder.merge(combined.reshape(-1), folder.copies(slots, right).reshape(-1))
        columns.opaque(slots)[out] = columns.opaque(combined)
        columns.opaque(slots)[to] = columns.opaque(moved)
        yield round_


def has_scalar_states(folder: Folder) -> TypeGuard[CompiledFolder]:
    return isinstance(folder, CompiledFolder) and not folder.layout.has_arrays


def reduce_lanes(folder: Folder, arrays: Columns, lanes: int, length: int) -> States:
    """A state for each of `lanes` runs of `length` rows."""
    if not length:
        return folder.empty(lanes)
    blocks, rest = divmod(length, BLOCK)
    totals = np.empty((lanes, blocks + bool(rest)), folder.dtype)
    if blocks:
        whole = _part(arrays, lanes, 0, length - rest)
        dense = not any(array.null_count for array in arrays)
        if has_scalar_states(folder) and dense:
            reduced = folder.fold_blocks(lanes * blocks, whole)
        else:
            reduced = _reduce_rows(
                folder, folder.lift(whole, lanes * blocks * BLOCK).reshape(-1, BLOCK)
            )
        totals[:, :blocks] = reduced.reshape(lanes, blocks)
    if rest:
        lifted = folder.lift(_part(arrays, lanes, length - rest, length), lanes * rest)
        totals[:, blocks] = _reduce_rows(folder, lifted.reshape(lanes, rest))
    return _reduce_rows(folder, totals)


def _reduce_rows(folder: Folder, states: States) -> States:
    slots = np.ascontiguousarray(columns.opaque(states).T).view(folder.dtype)
    rounds = schedules.tree(len(slots), commutative=folder.monoid.commutative)
    for _ in run_rounds(folder, slots, rounds):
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
