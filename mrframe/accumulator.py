"""`Accumulator`: aggregates that are fed a batch at a time, and merged across ranks."""

import copy
import pickle
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from mrframe import writers
from mrframe.algebra.builtin import Aggregate
from mrframe.algebra.monoid import Monoid
from mrframe.collective.monoids import describe_monoid
from mrframe.collective.operands import Mergeable
from mrframe.dataflow import require
from mrframe.errors import UsageError
from mrframe.io.formats import Parquet
from mrframe.io.listing import Paths
from mrframe.io.memory import ItemSource
from mrframe.io.npy import named_arrays
from mrframe.io.storage import FileSystem
from mrframe.kernels import tables
from mrframe.kernels.cuda.device import as_cupy, is_on_device, is_tensor
from mrframe.operators.incremental import IncrementalAggregation, PartialStates
from mrframe.plan.computed import with_inputs
from mrframe.plan.keyed import ReduceByKey
from mrframe.plan.nodes import Map, Read
from mrframe.plan.saved_states import resumed
from mrframe.writers import Target, WriteOptions


class Accumulator(Mergeable):
    """A Frame's `reduce`, or with `keys` its `reduce_by_key`, of rows that come a batch at a time.

        seen = mr.Accumulator(loss=mr.Mean("loss"), r=mr.Correlation("y", "guess"))
        seen.update({"loss": losses, "y": labels, "guess": outputs})
        comm.all_reduce(seen).result()  # over the rows of every rank

    It runs in the calling process, on the CPU, with no Ray. A call that raises changes nothing.
    """

    def __init__(self, keys: Any = (), /, **aggregates: Monoid) -> None:
        keyed = not isinstance(keys, list | tuple | Mapping) or len(keys) > 0
        if not keyed and not aggregates:
            raise UsageError("an Accumulator needs an aggregate, as in Accumulator(n=mr.Count())")
        unknown_rows = Read(ItemSource([], None))
        rows = with_inputs(unknown_rows, keys if keyed else None, "Accumulator", aggregates)
        self._plan = ReduceByKey(rows.plan, rows.aggregates, keys=rows.keys)
        for monoid in aggregates.values():
            monoid._require_single_pass()
        self._aggregation = IncrementalAggregation(keys=rows.keys, aggregates=rows.aggregates)
        self._states = PartialStates()

    def update(self, rows: Any) -> Self:
        """Add rows: a dict of arrays or tensors, an Arrow table or batch, or a DataFrame.

        One array is the column "value". In a dict, a number stands for a column of it.
        """
        table, wanted = tables.from_any(_on_host(rows), "the rows"), self._aggregation.projection()
        batches = iter(table.to_batches() or [tables.empty_batch(table.schema)])
        if isinstance(computing := self._plan.input, Map):
            batches = computing.operator(batches)

        def owned(batch: pa.RecordBatch) -> pa.RecordBatch:
            """A copy of the needed columns, as a state may keep rows that the caller reuses."""
            require(wanted, batch.schema.names)
            return tables.batch_of({n: pa.concat_arrays([batch[n]]) for n in wanted}, len(batch))

        self._states = self._aggregation.fold(map(owned, batches), self._states)
        return self

    def merge(self, other: "Accumulator") -> Self:
        """Add the rows that `other` has seen, after this one's. `other` stays as it is."""
        if not isinstance(other, Accumulator):
            raise UsageError(f"merge takes another Accumulator, not {type(other).__name__}")
        ours, theirs = self._definition(), other._definition()
        for name in ours | theirs:
            if (here := ours.get(name, "absent")) != (there := theirs.get(name, "absent")):
                raise UsageError(f"the accumulators differ in {name}: {here} here, {there} there")
        self._states = self._aggregation.join([self._states, other._states])
        return self

    def result(self) -> Any:
        """A dict of the aggregates or, if there are keys, a Table with a row for each."""
        aggregation = self._aggregation
        return (aggregation.results_by_key if aggregation.keys else aggregation.results)(
            self._states
        )

    def write_states(
        self, path: Target, *, overwrite: bool = False, filesystem: FileSystem = None
    ) -> None:
        """Save the states, as a Frame's `write_states` does."""
        batches = replace(self._aggregation, writing=uuid.uuid4().hex).saved_form(self._states)
        writers.write_batches(list(batches), Parquet(), WriteOptions(path, filesystem, overwrite))

    def merge_states(self, paths: Paths, *, filesystem: FileSystem = None) -> Self:
        """Add the rows behind saved states, an Accumulator's or a Frame's, before this one's."""
        found = resumed(self._plan, paths, filesystem)
        saved = self._aggregation.load(found.saved, found.schema)
        self._states = self._aggregation.join([saved, self._states])
        return self

    def __repr__(self) -> str:
        keys = [repr(list(self._aggregation.keys))] if self._aggregation.keys else []
        named = [f"{name}={monoid}" for name, monoid in self._aggregation.aggregates.items()]
        return f"Accumulator({', '.join(keys + named)})"

    def _definition(self) -> dict[str, str]:
        aggregation, computing = self._aggregation, self._plan.input
        facts = {
            "its keys": repr(aggregation.keys),
            "its order": repr(tuple(aggregation.aggregates)),
        }
        facts["its expressions"] = str(computing.operator) if isinstance(computing, Map) else "none"
        for name, monoid in aggregation.aggregates.items():
            facts[name] = describe_monoid(monoid)
            with suppress(UsageError):  # a part of a composed monoid that has no name
                facts[name] += f" {monoid._parameters() or ''}".rstrip()
        return facts

    def _packed(self) -> bytes:
        if all(
            one.compiled or isinstance(one, Aggregate) for one in self._plan.aggregates.values()
        ):
            return pickle.dumps(self._states)
        from mrframe.runtime import serialization  # for states of the user's own classes

        return serialization.dumps_whole(self._states)

    def _merged(self, packed: Sequence[bytes], *, in_place: bool) -> Self:
        merged = self if in_place else copy.copy(self)
        merged._states = self._aggregation.join(list(map(pickle.loads, packed)))
        return merged


def _on_host(rows: Any) -> Any:
    """Tensors and device arrays as NumPy's, and lone numbers as columns."""

    def host(values: Any) -> Any:
        if is_tensor(values):
            return tables.from_tensor(values.cpu())
        return as_cupy(values).get() if is_on_device(values) else values

    def is_scalar(values: Any) -> bool:
        return np.isscalar(values) or getattr(values, "ndim", None) == 0

    rows = np.asarray(rows) if np.isscalar(rows) else host(rows)
    rows = named_arrays(rows) if isinstance(rows, np.ndarray) else rows
    if not isinstance(rows, Mapping):
        return rows
    found = {name: host(values) for name, values in rows.items()}
    length = next(
        (len(one) for one in found.values() if hasattr(one, "__len__") and not is_scalar(one)), 1
    )
    return {name: np.full(length, one) if is_scalar(one) else one for name, one in found.items()}
