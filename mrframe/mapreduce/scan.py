"""Running aggregates across workers: reduce each block, scan the totals, rescan from the carry.

The totals are shuffled by key, as in `reduce_by_key`. A reducer meets them in the blocks' order,
and sends each block the states that its keys had reached before it.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, cast

import pyarrow as pa

from mrframe.dataflow import Batch, Columns, ColumnUse, Projection, merged
from mrframe.errors import UsageError
from mrframe.kernels import tables
from mrframe.mapreduce.aggregation import ByKey, Shard
from mrframe.mapreduce.plan import Exchange, Scattered

if TYPE_CHECKING:
    from mrframe.kernels.folding.buffers import ArrayBuffer
    from mrframe.mapreduce.folds import Folds, GroupStates

RUNNING_BYTES = 1 << 22


@dataclass(frozen=True, kw_only=True)
class Running(ByKey):
    """Its `gather` gives one record for each block: that block's carries."""

    merges: ClassVar[bool] = False  # each block's totals must stay its own
    exclusive: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.aggregates:
            raise UsageError("a scan needs an aggregate, as in scan(total=mr.Sum('x'))")
        for monoid in self.aggregates.values():
            monoid._require_single_pass()

    def columns(self, given: Columns) -> Columns:
        results = super().columns(given) or {}
        self._require_new(given or ())
        if given is None:
            return None
        return {**given, **{name: results[name] for name in self.aggregates}}

    def _require_new(self, existing: Collection[str]) -> None:
        if taken := [name for name in self.aggregates if name in existing]:
            raise UsageError(f"a scan adds columns, but there is already one named {taken[0]!r}")

    def needs_for(self, wanted: Projection) -> Projection:
        passed = wanted and {n: ColumnUse.VALUES for n in wanted if n not in self.aggregates}
        return merged(passed, dict.fromkeys(self.needs(), ColumnUse.VALUES))

    def scatter(
        self, batches: Iterator[Batch], partitions: int, budget: int | None
    ) -> Iterator[Scattered]:
        # A block's keys must each have one total, and they are in memory as it is.
        return super().scatter(batches, partitions, None)

    def gather(self, shards: Iterable[Shard]) -> Iterator[Batch]:
        from mrframe.kernels.grouping.hash_table import KeyTable
        from mrframe.kernels.grouping.partition import Partials
        from mrframe.mapreduce.folds import GroupStates

        shards = list(shards)
        folds = self._folds(self._schema_of(shards))
        table, states = KeyTable(), GroupStates(folds)
        for shard in shards:
            carries = []
            for run in shard.contents:
                ids = table.ids(run.partials.keys)
                states.extend(table.count)
                before = [buffer.kernel.copies(buffer.packed(), ids) for buffer in _arrays(states)]
                carries.append(Partials(run.partials.keys, before))
                states.merge(table.count, ids, run.partials.states)
            yield [carries]

    def rescan(self, block: Iterable[pa.RecordBatch], carries: Sequence[Any]) -> Iterator[Batch]:
        from mrframe.kernels.grouping.groups import Grouper
        from mrframe.mapreduce.folds import GroupStates

        known = tables.columns_of(self.schema)
        schema = pa.schema([(name, known.get(name, pa.null())) for name in self.needs()])
        folds = self._folds(schema)
        grouper, states = Grouper(), GroupStates(folds)
        for carry in carries:
            ids = grouper.table.ids(carry.keys)
            states.merge(grouper.table.count, ids, carry.states)
        # Every row has a state of its own for a moment, and states can be wide.
        width = sum(buffer.kernel.dtype.itemsize for buffer in _arrays(states))
        for batch in tables.rebatched(block, max(RUNNING_BYTES // width, 1)):
            self._require_new(batch.schema.names)
            inputs = tables.cast(self._sized(batch), schema)
            ids = grouper.ids(folds.key_arrays(inputs))
            states.extend(grouper.table.count)
            for name, buffer, arrays in zip(
                folds.names, _arrays(states), folds.inputs(inputs), strict=True
            ):
                running = buffer.kernel.running(buffer.packed(), ids, arrays, self.exclusive)
                batch = batch.append_column(name, running)
            yield batch

    def _folds(self, schema: pa.Schema) -> "Folds":
        from mrframe.mapreduce.folds import Folds

        return Folds(self.keys, self.aggregates, schema, ragged=False)

    def __str__(self) -> str:
        by = f" by {', '.join(self.keys)}" if self.keys else ""
        return f"{'exclusive_' * self.exclusive}scan{by}"


def _arrays(states: "GroupStates") -> list["ArrayBuffer"]:
    """With no ragged ones, every store is one."""
    return cast(list["ArrayBuffer"], states.buffers)


class ToBlocks(Exchange):
    """Sends its input's record i to partition i."""

    def scatter(
        self, batches: Iterator[Batch], partitions: int, budget: int
    ) -> Iterator[Scattered]:
        shards = [record for batch in batches for record in batch]
        yield Scattered(shards, sum(carry.keys.rows for shard in shards for carry in shard))

    def gather(self, shards: Iterable[Any]) -> Iterator[Batch]:
        return iter(shards)

    def __str__(self) -> str:
        return "a scan's carries"
