"""The fold kernel for compiled monoids."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.algebra.builtin import element_dtype, machine_dtype
from mrframe.algebra.monoid import Binding
from mrframe.errors import CompileError, NumericError, UsageError
from mrframe.kernels import columns
from mrframe.kernels.columns import allocate
from mrframe.kernels.compiling.state_layout import StateLayout, States
from mrframe.kernels.folding import results
from mrframe.kernels.folding.kernel import Columns, FoldKernel, Ids, Offsets, inputs_of
from mrframe.kernels.folding.monoid_codegen import LANES, InputColumn, MonoidLoops
from mrframe.kernels.python_values import to_python


class CompiledKernel(FoldKernel):
    """Runs a monoid in loops that are generated and compiled for it. Its states are records."""

    def __init__(self, binding: Binding) -> None:
        super().__init__(binding)
        try:
            self.layout = StateLayout(self.monoid.identity)
        except CompileError as error:
            raise CompileError(f"cannot compile {self.monoid}: {error}") from None
        self.dtype = self.layout.dtype
        self._loops = MonoidLoops(self.monoid, self.layout, list(map(self._column, binding.inputs)))

    def _column(self, type_: pa.DataType) -> InputColumn:
        if (dtype := machine_dtype(type_)) is not None:
            return InputColumn(dtype)
        if (dtype := element_dtype(type_)) is not None:
            return InputColumn(dtype, ragged=True)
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

    def slide(self, states: States, firsts: Offsets, exclusive: bool) -> States:
        out, work = allocate(len(firsts), self.dtype), self.empty(2).view(np.uint8)
        self._run("slide", len(states), states, firsts, work, out.view(np.uint8), exclusive)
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
            return to_python(self.finalize(states))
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
