"""A monoid's loops over arrays of states, compiled or in Python, behind one interface.

States are a NumPy array either way: of records for a compiled monoid, which may be sent as bytes,
and of objects for a Python one. Columns are Arrow arrays, and a row with a null in any is skipped.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, repeat
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.algebra.builtin import machine_dtype
from mrframe.algebra.monoid import Binding, Monoid
from mrframe.errors import CompileError, NumericError, UsageError
from mrframe.kernels import columns, results
from mrframe.kernels.columns import allocate
from mrframe.kernels.jit import array_type
from mrframe.kernels.layout import Layout, States
from mrframe.kernels.loops import Loops

Ids = NDArray[np.int32]
Columns = Sequence[pa.Array]


def folder_for(monoid: Monoid, types: Sequence[pa.DataType]) -> "Folder":
    """The loops of `monoid` over columns of these types."""
    if monoid._survey() is not None:
        raise UsageError(f"{monoid} needs a range or edges here, as there can be no first pass")
    binding = monoid._bind([columns.decoded(type_) for type_ in types])
    return CompiledFolder(binding) if binding.monoid.compiled else PythonFolder(binding)


class Folder(ABC):
    dtype: np.dtype[Any]

    def __init__(self, binding: Binding) -> None:
        self.binding, self.monoid = binding, binding.monoid

    def empty(self, count: int) -> States:
        """`count` copies of the identity."""
        states = np.empty(count, self.dtype)
        self.clear(states)
        return states

    def lift(self, arrays: Columns, rows: int | None = None) -> States:
        """A state for each row."""
        states = allocate(len(arrays[0]) if rows is None else rows, self.dtype)
        self.clear(states)
        self.fold_each(states, arrays)
        return states

    @abstractmethod
    def clear(self, states: States) -> None:
        """states[i] = identity"""

    @abstractmethod
    def fold(self, states: States, rows: int, arrays: Columns) -> None:
        """states[0] = update(states[0], row i)"""

    @abstractmethod
    def fold_by(self, states: States, ids: Ids, arrays: Columns) -> None:
        """states[ids[i]] = update(states[ids[i]], row i)"""

    @abstractmethod
    def fold_each(self, states: States, arrays: Columns) -> None:
        """states[i] = update(states[i], row i)"""

    @abstractmethod
    def merge_by(self, states: States, ids: Ids, others: States) -> None:
        """states[ids[i]] = combine(states[ids[i]], others[i])"""

    @abstractmethod
    def merge(self, states: States, others: States) -> None:
        """states[i] = combine(states[i], others[i])"""

    @abstractmethod
    def finalize(self, states: States) -> pa.Array:
        """The results, as a column. The states are used up."""

    @abstractmethod
    def results(self, states: States) -> list[Any]:
        """The results, as Python values. The states are used up."""

    def _inputs(self, arrays: Columns) -> tuple[NDArray[np.bool_], list[pa.Array]]:
        """Which rows count, and the columns that `lift` takes."""
        # A dictionary's nulls may be among its values, where only decoding shows them.
        plain = [columns.cast(array, columns.decoded(array.type)) for array in arrays]
        taken = [
            columns.cast(a, type_) for a, type_ in zip(plain, self.binding.inputs, strict=False)
        ]
        return columns.validity(plain), taken


class CompiledFolder(Folder):
    def __init__(self, binding: Binding) -> None:
        super().__init__(binding)
        try:
            self.layout = Layout(self.monoid.identity)
        except CompileError as error:
            raise CompileError(f"cannot compile {self.monoid}: {error}") from None
        self.dtype = self.layout.dtype
        self._loops = Loops(self.monoid, self.layout, list(map(self._column_type, binding.inputs)))

    def _column_type(self, type_: pa.DataType) -> Any:
        if (dtype := machine_dtype(type_)) is None:
            raise CompileError(f"cannot compile {self.monoid}: it takes numbers, not {type_}")
        return array_type(dtype)

    def clear(self, states: States) -> None:
        self.layout.fill(states)

    def fold(self, states: States, rows: int, arrays: Columns) -> None:
        self._run("fold", rows, states, *self._rows(arrays))

    def fold_by(self, states: States, ids: Ids, arrays: Columns) -> None:
        self._run("fold_by", len(ids), states, ids, *self._rows(arrays))

    def fold_each(self, states: States, arrays: Columns) -> None:
        self._run("lift", len(states), states, *self._rows(arrays))

    def merge_by(self, states: States, ids: Ids, others: States) -> None:
        self._run("merge_by", len(ids), states, ids, others.view(np.uint8))

    def merge(self, states: States, others: States) -> None:
        self._run("merge", len(states), states, others.view(np.uint8))

    def finalize(self, states: States) -> pa.Array:
        outputs = self._run("finalize", len(states), states)
        array = results.to_arrow(self._loops.module("finalize").FORM, iter(outputs))
        type_ = self.binding.result
        return array if type_ in (None, array.type) else columns.reinterpreted(array, type_)

    def results(self, states: States) -> list[Any]:
        if self.binding.result is not None:
            return list(self.finalize(states).to_pylist())
        self._loops.module("finalize")  # what does not compile by key is refused here too
        return [self.monoid._result(self.layout.unpack(record)) for record in states]

    def _rows(self, arrays: Columns) -> list[NDArray[Any]]:
        valid, taken = self._inputs(arrays)
        return [valid, *map(columns.values, taken)]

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

    def fold(self, states: States, rows: int, arrays: Columns) -> None:
        self._fold(states, repeat(0, rows), arrays)

    def fold_by(self, states: States, ids: Ids, arrays: Columns) -> None:
        self._fold(states, ids.tolist(), arrays)

    def fold_each(self, states: States, arrays: Columns) -> None:
        self._fold(states, range(len(states)), arrays)

    def merge_by(self, states: States, ids: Ids, others: States) -> None:
        combine = self.monoid.combine
        for group, other in zip(ids.tolist(), others, strict=True):
            states[group] = combine(states[group], other)

    def merge(self, states: States, others: States) -> None:
        self.merge_by(states, np.arange(len(states), dtype=np.int32), others)

    def finalize(self, states: States) -> pa.Array:
        values = self.results(states)
        try:
            return columns.from_python(values, self.binding.result)
        except (pa.ArrowException, OverflowError, TypeError) as error:
            kind = (
                NumericError if self.binding.result or type(error) is OverflowError else UsageError
            )
            raise kind(f"no column can hold the results of {self.monoid}: {error}") from None

    def results(self, states: States) -> list[Any]:
        return [self.monoid._result(state) for state in states]

    def _fold(self, states: States, ids: Iterable[int], arrays: Columns) -> None:
        valid, taken = self._inputs(arrays)
        rows: Iterator[Any] = zip(ids, *map(columns.to_python, taken), strict=True)
        if len(valid):
            rows = compress(rows, valid.tolist())
        step = self.monoid._step()
        if len(taken) == 1:
            for group, value in rows:
                states[group] = step(states[group], value)
        else:
            for group, *values in rows:
                states[group] = step(states[group], *values)
