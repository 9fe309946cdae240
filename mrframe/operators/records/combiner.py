"""The compiled combiner, partitioner and reducer of Records. A shard is packed pairs."""

import math
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from mrframe.algebra.monoid import Monoid
from mrframe.compiler import folding, mapping
from mrframe.compiler.inputs import PackedInput
from mrframe.compiler.inspection import inspect
from mrframe.compiler.packed import Packed
from mrframe.compiler.values import NotCompilable
from mrframe.dataflow import Batch
from mrframe.errors import Error, TaskError
from mrframe.kernels import record_keys
from mrframe.metrics import current_metrics
from mrframe.operators.records.compilation import Compilation
from mrframe.operators.records.compiled import are_most, chain_for, packed_batches
from mrframe.operators.records.reduction import RecordReduction
from mrframe.operators.records.transforms import MapValues, on_record, require_pairs, unpacked


def fold_for(reduction: RecordReduction, *, keyed: bool, merges: bool = False) -> folding.Fold:
    """Of values, or if it `merges`, of states. Raises `NotCompilable` if that is sure to fail."""
    first, step = (_same, reduction.combine) if merges else reduction.functions()
    first = first if reduction.has_identity else _same  # a packed value is a copy already
    if (inspection := inspect(first, step)).objection:
        raise NotCompilable(inspection.objection)
    return folding.Fold(first, step, inspection.fingerprint, keyed)


class PackedCombiner:
    """Folds records into a (key, state) pair for each key, for as long as compiled code can.

    If it has to stop, `rest` has the batches that the interpreter must go on with, from `pairs`.
    """

    def __init__(self, reduction: RecordReduction, *, keyed: bool, merges: bool = False) -> None:
        self._reduction, self._keyed, self._merges = reduction, keyed, merges
        self._first, self._step = (_same, reduction.combine) if merges else reduction.functions()
        self._states: folding.States | None = None
        self._table: Any = None
        self.rest: Iterator[Batch] | None = None

    @property
    def pairs(self) -> Packed:
        return self._states.pairs if self._states else Packed.blank([], 0)

    def flushes(
        self, batches: Iterator[Batch], most: float = math.inf, budget: float = math.inf
    ) -> Iterator[Packed]:
        """The pairs, each time that there are `most`, or `budget` bytes. The last are kept."""
        inputs = packed_batches(
            batches, None if self._keyed else self._reduction.compilation.fields
        )
        later = (packed if listed is None else listed for packed, listed in inputs)
        for packed, listed in inputs:
            try:
                if self._states is None:
                    self._start(fold_for(self._reduction, keyed=self._keyed, merges=self._merges))
                assert self._states is not None
                self._states.prepare(packed)
            except NotCompilable as error:
                if not self._merges:
                    self._reduction.compilation.refuse(self._reduction.label, str(error))
                self.rest = chain([packed if listed is None else listed], later)
                return
            deferred, size = 0, len(packed)
            while len(packed):
                ids, count = self._ids(packed)
                stop = int(np.argmax(ids >= most)) if count > most else len(packed)
                some, packed = packed.take(slice(stop)), packed.take(slice(stop, None))
                deferred += self._states.fold(some, ids, int(min(count, most)), self._interpret)
                if count > most or self._states.nbytes + self._key_bytes() > budget:
                    yield self.pairs
                    self._start(self._fold)
            if are_most(deferred, size):
                self.rest = later
                return

    def total(self, batches: Iterator[Batch]) -> Packed:
        """The pairs, with no limit on their number."""
        next(self.flushes(batches), None)
        (pairs := self.pairs).detach()
        return pairs

    def _start(self, fold: folding.Fold) -> None:
        self._fold, self._states = fold, folding.States(fold)
        if self._keyed:
            from mrframe.kernels.grouping.hash_table import KeyTable

            self._table = KeyTable()

    def _key_bytes(self) -> int:
        return int(self._table.nbytes) if self._keyed else 0

    def _ids(self, records: Packed) -> tuple[Any, int]:
        if not self._keyed:
            return np.zeros(len(records), np.int32), 1
        from mrframe.kernels.bytes import Keys

        return self._table.ids(Keys(*folding.encoded_keys(records, _key_of))), self._table.count

    def _interpret(self, ids: list[int], records: list[Any], pairs: dict[int, Any]) -> None:
        current_metrics.get().interpreted_rows += 0 if self._merges else len(records)
        for id_, record in zip(ids, records, strict=True):
            key, value = record if self._keyed else (None, record)
            try:
                if (pair := pairs[id_]) is None:
                    pairs[id_] = record_keys.canonical(key), self._first(value)
                else:
                    pairs[id_] = pair[0], self._step(pair[1], value)
            except Error:
                raise
            except Exception as error:
                where = f"for the key {key!r}" if self._merges else on_record(record)
                raise TaskError.of(error, where) from error


def finalized(
    pairs: Packed, reduction: RecordReduction, interpret: Callable[[list[Any]], list[Any]]
) -> Iterator[Batch]:
    """The results of these states. If a piece has any that bails out, `interpret` takes it all."""
    if not isinstance(monoid := reduction.operation, Monoid) or monoid.finalize is None:
        yield pairs
        return
    try:
        compiled = chain_for([MapValues(monoid.finalize)], list(pairs.shapes))
    except NotCompilable as error:
        Compilation().refuse(f"the finalize of {reduction}", str(error))
        yield from map(interpret, unpacked([pairs]))
        return
    for results, start, stop, vacant, counters in mapping.run(compiled, PackedInput(pairs)):
        if vacant:
            yield from map(interpret, unpacked([pairs.take(slice(start, stop))]))
        else:
            current_metrics.get().counters.update(counters)
            yield results


def partitioned(pairs: Packed, spread: int, ways: int) -> list[Packed]:
    """A shard for each of `ways` adjacent partitions out of `spread`."""
    chosen = np.zeros(len(pairs), np.int64)
    if ways > 1:
        chosen = folding.partitions_of(folding.encoded_keys(pairs, _key_of), spread) % ways
    shards = list(map(pairs.take, record_keys.rows_by_partition(chosen, ways)))
    for shard in shards:
        shard.detach()
    return shards


def _key_of(record: Any) -> Any:
    require_pairs([record])
    return record[0]


def _same(value: Any) -> Any:
    return value
