"""`map_batches`: the user's function, on each batch of a Frame."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa

from mrframe.algebra.monoid import function_name
from mrframe.dataflow import (
    BATCH_ROWS,
)
from mrframe.errors import Error, TaskError
from mrframe.kernels import tables
from mrframe.metrics import Metrics, current_metrics
from mrframe.operators.conversion import Converter, returned
from mrframe.operators.mapper import MapOperator
from mrframe.operators.records.transforms import failure, skip
from mrframe.operators.transforms import Batches


@dataclass(frozen=True)
class MapBatches(MapOperator):
    """Converts each batch, calls the function on it, and converts its result back."""

    function: Callable[[Any], Any]
    convert: Converter
    max_errors: int = 0

    def __call__(self, batches: Batches) -> Batches:
        empty, called = None, False
        for batch in batches:
            if batch.num_rows:
                called = True
                yield from self._skipping(batch) if self.max_errors else self._apply(batch)
            else:
                empty = batch
        if empty is not None and not called:
            # Only to learn the columns. A function need not be ready for no rows.
            token = current_metrics.set(Metrics())  # so this call counts for nothing
            try:
                results = self._apply(empty)
            except Error:
                return
            finally:
                current_metrics.reset(token)
            yield next(results).slice(0, 0)

    def _skipping(self, batch: pa.RecordBatch) -> Batches:
        """Find the rows that the function raises on by halves, and leave those out."""
        metrics = current_metrics.get()
        counters = metrics.counters.copy()
        try:
            results = self._apply(batch)
        except TaskError as error:
            cause, metrics.counters = error.__cause__, counters  # those rows will be counted again
            if isinstance(cause, MemoryError) or not isinstance(cause, Exception):
                raise
            if batch.num_rows == 1:
                skip(cause, batch.to_pylist()[0], self, self.max_errors)
                return
            halves = batch[: batch.num_rows // 2], batch[batch.num_rows // 2 :]
            results = chain.from_iterable(map(self._skipping, halves))
        yield from results

    def _apply(self, batch: pa.RecordBatch) -> Batches:
        given = self.convert(pa.Table.from_batches([batch]))
        try:
            result = self.function(given)
        except Exception as error:
            raise failure(error, f"on a batch of {batch.num_rows} rows") from error
        return tables.batches(returned(result, batch.schema, f"the result of {self}"), BATCH_ROWS)

    def __str__(self) -> str:
        return f"map_batches {function_name(self.function)}"
