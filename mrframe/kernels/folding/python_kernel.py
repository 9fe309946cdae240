"""The fold kernel for monoids that are not compiled."""

import copy
from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.algebra.builtin import Aggregate
from mrframe.algebra.categories import OrderedCategories
from mrframe.algebra.monoid import Binding
from mrframe.algebra.times import is_time_type
from mrframe.errors import NumericError, UsageError
from mrframe.kernels import nesting
from mrframe.kernels.compiling.state_layout import States
from mrframe.kernels.folding.kernel import Columns, FoldKernel, Ids, inputs_of
from mrframe.kernels.python_values import from_python, to_python


class PythonKernel(FoldKernel):
    """Runs a monoid in the interpreter. It is also the reference for the compiled kernels."""

    dtype = np.dtype(object)

    def __init__(self, binding: Binding) -> None:
        super().__init__(binding)
        self._nanoseconds = takes_nanoseconds(binding)
        # Whether values pass through Python as what stores them. Arrow could not rebuild others.
        parts = () if binding.result is None else nesting.parts(binding.result)
        self._as_stored = self._nanoseconds or any(hasattr(p, "storage_type") for p in parts)
        # Python compares times of one zone by the clock, which repeats an hour every autumn.
        inputs = (part for type_ in binding.inputs for part in nesting.parts(type_))
        zoned = any(getattr(part, "tz", None) for part in inputs)
        self._as_stored |= zoned and isinstance(binding.monoid, Aggregate)

    def clear(self, states: States) -> None:
        identity = self.monoid.identity
        if copy.deepcopy(identity) is identity:  # immutable throughout
            states.fill(identity)
        else:
            for i in range(len(states)):
                states[i] = self.monoid._empty()

    def copies(self, states: States, index: Any) -> States:
        chosen = states[index]
        copied = np.fromiter(map(copy.deepcopy, chosen.flat), object, chosen.size)
        return copied.reshape(chosen.shape)

    def fold_by(self, states: States, ids: Ids, arrays: Columns) -> None:
        valid, taken = inputs_of(self.binding, arrays)
        rows: Iterator[Any] = zip(ids.tolist(), *map(self._values, taken), strict=True)
        if len(valid):
            rows = compress(rows, valid.tolist())
        step = self.monoid._step(len(taken))
        if len(taken) == 1:
            for group, value in rows:
                states[group] = step(states[group], value)
        else:
            for group, *values in rows:
                states[group] = step(states[group], *values)

    def _values(self, array: pa.Array) -> list[Any]:
        if isinstance(array.type, OrderedCategories):
            return to_python(array.storage)  # only a monoid that ranks them is given these
        return to_python(array.view(self._stored(array.type)) if self._as_stored else array)

    def _stored(self, type_: pa.DataType) -> pa.DataType:
        def stored(leaf: pa.DataType) -> pa.DataType:
            if self._nanoseconds and is_time_type(leaf):
                return pa.int64()
            zoned = getattr(leaf, "tz", None)
            return pa.timestamp(leaf.unit, "UTC") if zoned else getattr(leaf, "storage_type", leaf)

        return nesting.with_leaves(type_, stored)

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
        return self._column([self.monoid._result(state) for state in states])

    def _column(self, values: list[Any]) -> pa.Array:
        dicts = [value for value in values if isinstance(value, dict)]
        # The keys of a state are data, and so are keys that differ from group to group.
        maps = self.monoid.finalize is None or any(d.keys() != dicts[0].keys() for d in dicts)
        try:
            if self._as_stored:
                result = self.binding.result
                return from_python(values, self._stored(result), maps=maps).view(result)
            return from_python(values, self.binding.result, maps=maps)
        except (pa.ArrowException, OverflowError, TypeError) as error:
            too_large = self.binding.result is not None or isinstance(error, OverflowError)
            kind = NumericError if too_large else UsageError
            raise kind(f"no column can hold the results of {self.monoid}: {error}") from None

    def results(self, states: States) -> list[Any]:
        results = [self.monoid._result(state) for state in states]
        if not self._as_stored:
            return results
        pairs = zip(results, to_python(self._column(results)), strict=True)
        return [set(typed) if isinstance(result, set) else typed for result, typed in pairs]


def takes_nanoseconds(binding: Binding) -> bool:
    """Whether a built-in gets its times as integers, as Python's types have no nanoseconds."""
    parts = [part for type_ in binding.inputs for part in nesting.parts(type_)]
    units = {getattr(part, "unit", "days") for part in parts if is_time_type(part)}
    return isinstance(binding.monoid, Aggregate) and units == {"ns"}
