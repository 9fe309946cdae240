"""Deals partial states out to partitions, by hash or by the user's function.

Within a partition the states are sorted into buckets by hash, so that its reducer can merge a few
buckets at a time in a table that fits in cache.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.algebra.monoid import function_name
from mrframe.errors import TaskError, UsageError
from mrframe.kernels.bytes import Keys
from mrframe.kernels.partition import Partials, hash_buckets, sort_by_bucket
from mrframe.mapreduce.folds import Folds

FAN_OUT = 128  # buckets in all; writing to many more at once outruns the processor's caches
MIN_BUCKETS = 16


class Run(NamedTuple):
    partials: Partials
    starts: NDArray[np.int64]  # the row at which each bucket starts, and the last ends
    distinct: bool  # no key is there twice

    @property
    def rows(self) -> int:
        return self.partials.keys.rows


class Partitioner:
    def __init__(
        self, folds: Folds, partitions: int, function: Callable[[pa.Table, int], Any] | None
    ) -> None:
        self._folds, self._partitions, self._function = folds, partitions, function
        self._buckets = max(MIN_BUCKETS, FAN_OUT // partitions)

    def __call__(self, pieces: Sequence[Partials], distinct: bool) -> Iterator[Run]:
        """One run for each partition."""
        chosen = [(piece, self._choose(piece.keys)) for piece in pieces]
        partials, starts = sort_by_bucket(chosen, self._partitions * self._buckets)
        for partition in range(self._partitions):
            bounds = starts[partition * self._buckets : (partition + 1) * self._buckets + 1]
            yield Run(partials.detached(bounds[0], bounds[-1]), bounds - bounds[0], distinct)

    def _choose(self, keys: Keys) -> NDArray[np.int32]:
        if self._function is None:
            return hash_buckets(keys, self._partitions * self._buckets)
        table = pa.table(self._folds.decode(keys), names=self._folds.key_names)
        chosen = user_partitions(self._function, table, keys.rows, self._partitions)
        return chosen * np.int32(self._buckets) + hash_buckets(keys, self._buckets)


def user_partitions(
    function: Callable[[Any, int], Any], keys: Any, count: int, partitions: int
) -> NDArray[np.int32]:
    try:
        chosen = np.asarray(function(keys, partitions))
    except Exception as error:
        raise TaskError.of(error, f"on {count} keys") from error
    must = f"the partitioner {function_name(function)} must return"
    if chosen.shape != (count,):
        raise UsageError(f"{must} one number for each of {count} keys, not shape {chosen.shape}")
    if chosen.dtype.kind not in "iub":
        raise UsageError(f"{must} integers with no nulls, not {chosen.dtype}")
    if len(outside := chosen[(chosen < 0) | (chosen >= partitions)]):
        raise UsageError(f"{must} integers in range({partitions}), not {outside[0]}")
    return chosen.astype(np.int32)
