"""`distinct`: a reduction by every column, with nothing to reduce."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from mrframe.dataflow import Batch, Columns
from mrframe.kernels import tables
from mrframe.mapreduce.aggregation import ByKey, Shard, key_type
from mrframe.mapreduce.settling import Settled, settled

if TYPE_CHECKING:
    from mrframe.mapreduce.folds import Folds


@dataclass(frozen=True, kw_only=True)
class AllColumns(ByKey):
    """Its keys are whichever columns the workers see."""

    def by(self, keys: Iterable[str]) -> ByKey:
        """Once it is certain which there are."""
        return ByKey(keys=tuple(keys), aggregates={}, partitions=self.partitions)

    def needs(self) -> Any:
        return None

    def columns(self, given: Columns) -> Columns:
        return given and {name: key_type(name, type_) for name, type_ in given.items()}

    def clustering(self, partitions: int | None) -> None:
        return None

    def gather(self, shards: Iterable[Shard]) -> Iterator[Batch]:
        known = [shard for shard in shards if shard.schema]
        return super().gather(known) if known else iter(())

    def _settled(self, batches: Iterator[Batch]) -> Settled:
        found = settled(batches, None, self.schema)
        self.columns(found.schema and tables.columns_of(found.schema))
        return found

    def _folds(self, schema: pa.Schema) -> "Folds":
        from mrframe.mapreduce.folds import Folds

        return Folds(schema.names, {}, schema)

    def __str__(self) -> str:
        return "distinct"
