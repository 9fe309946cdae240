"""A monoid's loops over arrays of states, compiled or in Python, behind one interface.

States are a NumPy array either way: of records for a compiled monoid, which may be sent as bytes,
and of objects for a Python one. Columns are Arrow arrays, and a row with a null in any is skipped.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.algebra.builtin import Aggregate, element_dtype, machine_dtype
from mrframe.algebra.monoid import Binding, Monoid
from mrframe.errors import CompileError, NumericError, UsageError
from mrframe.kernels import columns, results
from mrframe.kernels.columns import allocate
from mrframe.kernels.monoid_authoring import LANES, Column
from mrframe.kernels.monoid_loops import MonoidLoops
from mrframe.kernels.state_layout import StateLayout, States

Ids = NDArray[np.int32]
Offsets = NDArray[np.int64]
Columns = Sequence[pa.Array]


def bind(monoid: Monoid, types: Sequence[pa.DataType]) -> Binding:
    monoid._require_no_survey()
    return monoid._bind([columns.decoded(type_) for type_ in types])


def folder_for(monoid: Monoid, types: Sequence[pa.DataType]) -> "Folder":
    """The loops of `monoid` over columns of these types."""
    return folder_of(bind(monoid, types))


def folder_of(binding: Binding) -> "Folder":
    folder = CompiledFolder(binding) if binding.monoid.compiled else PythonFolder(binding)
    if binding.coordinates is None:
        return folder
    from mrframe.kernels.vectors import VectorFolder

    return VectorFolder(folder, binding.coordinates)


def inputs_of(binding: Binding, arrays: Columns) -> tuple[NDArray[np.bool_], list[pa.Array]]:
    """Which rows count, and the columns that `lift` takes."""
    # A dictionary's nulls may be among its values, where only decoding shows them.
    plain = [columns.cast(array, columns.decoded(array.type)) for array in arrays]
    if binding.sources is None:
        return columns.validity(plain), list(map(columns.cast, plain, binding.inputs))
    chosen = [plain[k] if k >= 0 else plain[~k].is_valid() for k in binding.sources]
    return columns.ALL_VALID, list(map(columns.cast, chosen, binding.inputs))


class Folder(ABC):
    dtype: np.dtype[Any]

    def __init__(self, binding: Binding) -> None:
        self.binding, self.monoid = binding, binding.monoid

    def empty(self, count: int) -> States:
        """`count` copies of the identity."""
        states = allocate(count, self.dtype)
        self.clear(states)
        return states

    def lift(self, arrays: Columns, rows: int | None = None) -> States:
        """A state for each row."""
        states = self.empty(len(arrays[0]) if rows is None else rows)
        self.fold_each(states, arrays)
        return states

    def copies(self, states: States, index: Any) -> States:
        """states[index], in a new array whose states share nothing with the old."""
        if not self.dtype.hasobject:
            return np.array(columns.opaque(states)[index], order="C").view(self.dtype)
        chosen = states[index]
        return np.fromiter(map(copy.deepcopy, chosen.flat), object, chosen.size).reshape(
            chosen.shape
        )

    def fold_each(self, states: States, arrays: Columns) -> None:
        """states[i] = update(states[i], row i)"""
        self.fold_by(states, np.arange(len(states), dtype=np.int32), arrays)

    def fold_segments(self, states: States, offsets: Offsets, arrays: Columns) -> None:
        """states[g] takes in the rows from offsets[g] to offsets[g + 1]; the first offset is 0."""
        self.fold_by(states, _ids_of(offsets), arrays)

    def scan_segments(
        self, states: States, offsets: Offsets, arrays: Columns, exclusive: bool
    ) -> States:
        return self.scan_by(states, _ids_of(offsets), arrays, exclusive)

    def scan_by(self, states: States, ids: Ids, arrays: Columns, exclusive: bool) -> States:
        """As `fold_by`, and return the state of each row's group after that row, or before it."""
        out, lifted = allocate(len(ids), self.dtype), self.lift(arrays, len(ids))
        for row, group in enumerate(ids.tolist()):
            running, own = slice(group, group + 1), slice(row, row + 1)
            if exclusive:
                out[own] = self.copies(states, running)
            self.merge(states[running], lifted[own])
            if not exclusive:
                out[own] = self.copies(states, running)
        return out

    def running(self, states: States, ids: Ids, arrays: Columns, exclusive: bool) -> pa.Array:
        """The results of `scan_by`."""
        return self.finalize(self.scan_by(states, ids, arrays, exclusive))

    def merge(self, states: States, others: States) -> None:
        """states[i] = combine(states[i], others[i])"""
        self.merge_by(states, np.arange(len(states), dtype=np.int32), others)

    @abstractmethod
    def clear(self, states: States) -> None:
        """states[i] = identity"""

    @abstractmethod
    def fold_by(self, states: States, ids: Ids, arrays: Columns) -> None:
        """states[ids[i]] = update(states[ids[i]], row i)"""

    @abstractmethod
    def merge_by(self, states: States, ids: Ids, others: States) -> None:
        """states[ids[i]] = combine(states[ids[i]], others[i])"""

    @abstractmethod
    def finalize(self, states: States) -> pa.Array:
        """The results, as a column. The states are used up."""

    @abstractmethod
    def results(self, states: States) -> list[Any]:
        """The results, as Python values. The states are used up."""


class CompiledFolder(Folder):
    def __init__(self, binding: Binding) -> None:
        super().__init__(binding)
        try:
            self.layout = StateLayout(self.monoid.identity)
        except CompileError as error:
            raise CompileError(f"cannot compile {self.monoid}: {error}") from None
        self.dtype = self.layout.dtype
        self._loops = MonoidLoops(self.monoid, self.layout, list(map(self._column, binding.inputs)))

    def _column(self, type_: pa.DataType) -> Column:
        if (dtype := machine_dtype(type_)) is not None:
            return Column(dtype)
        if (dtype := element_dtype(type_)) is not None:
            return Column(dtype, ragged=True)
        raise CompileError(f"cannot compile {self.monoid}: it takes numbers, not {type_}")

    def clear(self, states: States) -> None:
        self.layout.fill(states)

    def fold_by(self, states: States, ids: Ids, arrays: Columns) -> None:
        self._run("fold_by", len(ids), states, ids, *self._rows(arrays))

    def fold_vectors_by(self, states: States, ids: Ids, width: int, numbers: pa.Array) -> None:
        """As `fold_by`, with `width` states to a group and as many numbers, none null, to a row."""
        self._run("fold_vectors_by", len(ids), states, ids, width, *self._rows([numbers]))

    def fold_each(self, states: States, arrays: Columns) -> None:
        self._run("fold_each", len(states), states, *self._rows(arrays))

    def fold_segments(self, states: States, offsets: Offsets, arrays: Columns) -> None:
        self._run("fold_segments", len(states), states, offsets, *self._rows(arrays))

    def fold_blocks(self, count: int, arrays: Columns) -> States:
        """A state for each of the first `count` `BLOCK`s of rows. For scalars, and no nulls."""
        states, work = self.empty(count), allocate(LANES * self.dtype.itemsize, np.uint8)
        self._run("tree", count, states, work, *self._rows(arrays))
        return states

    def scan_by(self, states: States, ids: Ids, arrays: Columns, exclusive: bool) -> States:
        out = allocate(len(ids), self.dtype)
        self._run(
            "scan_by", len(ids), states, ids, out.view(np.uint8), exclusive, *self._rows(arrays)
        )
        return out

    def scan_segments(
        self, states: States, offsets: Offsets, arrays: Columns, exclusive: bool
    ) -> States:
        out = np.empty(offsets[-1], self.dtype)
        scanning = (offsets, out.view(np.uint8), exclusive)
        self._run("scan_segments", len(states), states, *scanning, *self._rows(arrays))
        return out

    def merge_by(self, states: States, ids: Ids, others: States) -> None:
        self._run("merge_by", len(ids), states, ids, others.view(np.uint8))

    def merge(self, states: States, others: States) -> None:
        self._run("merge", len(states), states, others.view(np.uint8))

    def finalize(self, states: States) -> pa.Array:
        outputs = self._run("finalize", len(states), states)
        array = results.to_arrow(self._loops.form, iter(outputs))
        type_ = self.binding.result
        return array if type_ in (None, array.type) else columns.reinterpreted(array, type_)

    def results(self, states: States) -> list[Any]:
        if self.binding.result is not None or results.is_number(self._loops.form):
            return columns.to_python(self.finalize(states))
        try:
            return [self.monoid._result(self.layout.unpack(record)) for record in states]
        except NumericError as error:
            raise NumericError(f"{self.monoid}: {error}") from None

    def _rows(self, arrays: Columns) -> list[NDArray[Any]]:
        valid, taken = inputs_of(self.binding, arrays)
        buffers: list[NDArray[Any]] = [valid]
        for array in taken:
            if columns.dtype_of(array.type) is not None:
                buffers.append(columns.values(array))
            elif columns.is_variable(array.type):
                buffers += columns.spans(array)
            else:
                items, offsets = columns.list_items(array)
                if items.null_count:
                    raise UsageError(f"{self.monoid} is compiled, so its lists cannot hold nulls")
                buffers += [columns.values(items), offsets]
        return buffers

    def _run(self, loop: str, count: int, states: States, *arguments: Any) -> Any:
        try:
            return self._loops.run(loop, count, states.view(np.uint8), *arguments)
        except NumericError as error:
            raise NumericError(f"{self.monoid}: {error}") from None


class PythonFolder(Folder):
    """Also the oracle that the compiled loops are tested against."""

    dtype = np.dtype(object)

    def clear(self, states: States) -> None:
        identity = self.monoid.identity
        if copy.deepcopy(identity) is identity:  # immutable throughout
            states.fill(identity)
        else:
            for i in range(len(states)):
                states[i] = self.monoid._empty()

    def fold_by(self, states: States, ids: Ids, arrays: Columns) -> None:
        valid, taken = inputs_of(self.binding, arrays)
        rows: Iterator[Any] = zip(ids.tolist(), *map(columns.to_python, taken), strict=True)
        if len(valid):
            rows = compress(rows, valid.tolist())
        step = self.monoid._step(len(taken))
        if len(taken) == 1:
            for group, value in rows:
                states[group] = step(states[group], value)
        else:
            for group, *values in rows:
                states[group] = step(states[group], *values)

    def merge_by(self, states: States, ids: Ids, others: States) -> None:
        combine = self.monoid.combine
        for group, other in zip(ids.tolist(), others, strict=True):
            states[group] = combine(states[group], other)

    def running(self, states: States, ids: Ids, arrays: Columns, exclusive: bool) -> pa.Array:
        """Finalizes row by row, so that no row keeps a copy of a state that may be large."""
        monoid, values = self.monoid, []
        spares_state = isinstance(monoid, Aggregate) and monoid.finalize is not None

        def result(state: Any) -> Any:
            return monoid._result(state if spares_state else copy.deepcopy(state))

        for group, own in zip(ids.tolist(), self.lift(arrays, len(ids)), strict=True):
            before = result(states[group]) if exclusive else None
            states[group] = monoid.combine(states[group], own)
            values.append(before if exclusive else result(states[group]))
        return self._column(values)

    def finalize(self, states: States) -> pa.Array:
        return self._column(self.results(states))

    def _column(self, values: list[Any]) -> pa.Array:
        dicts = [value for value in values if isinstance(value, dict)]
        # The keys of a state are data, and so are keys that differ from group to group.
        maps = self.monoid.finalize is None or any(d.keys() != dicts[0].keys() for d in dicts)
        try:
            return columns.from_python(values, self.binding.result, maps=maps)
        except (pa.ArrowException, OverflowError, TypeError) as error:
            too_large = self.binding.result is not None or isinstance(error, OverflowError)
            kind = NumericError if too_large else UsageError
            raise kind(f"no column can hold the results of {self.monoid}: {error}") from None

    def results(self, states: States) -> list[Any]:
        return [self.monoid._result(state) for state in states]


def _ids_of(offsets: Offsets) -> Ids:
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))
