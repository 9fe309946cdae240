"""Check the INT96 timestamps of Hive, Impala and Spark: a day, and the nanoseconds into it.

Arrow reads those in any unit, and wraps a value that the unit cannot hold. So each is read in a
coarser unit too, and the two are compared. A column has nanoseconds until a value lies outside the
years 1677 to 2262, and then microseconds.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from mrframe.dataflow import SourceMismatch
from mrframe.errors import InputError
from mrframe.io.files import File
from mrframe.kernels import columns, nesting

Batches = Iterator[pa.RecordBatch]


def checked(
    batches: Batches,
    read: Callable[[Sequence[str], str], Batches],
    types: dict[str, pa.DataType],
    file: File,
) -> Batches:
    """`batches` have nanoseconds; `read(names, unit)` gives the same rows of some columns again.

    `types` are those that the source has for the INT96 columns.
    """
    widened = [name for name, type_ in types.items() if _in_microseconds(type_) == type_]
    in_microseconds, in_milliseconds = read(list(types), "us"), read(widened, "ms")
    for batch in batches:
        micro, milli = next(in_microseconds), next(in_milliseconds) if widened else {}
        for name, type_ in types.items():
            if name not in widened:
                if not _agree(batch[name], micro[name], _in_range):
                    reason = f"{file.path} has a time in {name!r} that nanoseconds cannot count"
                    raise SourceMismatch(({name: _in_microseconds(type_)}, reason))
            elif not _agree(micro[name], milli[name], _in_range):
                raise InputError(f"{file.path} has a time in {name!r} that is out of range")
            elif not _agree(batch[name], micro[name], _exact):
                raise InputError(
                    f"{file.path} has nanoseconds in column {name!r}, which also has times outside "
                    "the years 1677 to 2262; no type holds both"
                )
            else:
                batch = batch.set_column(batch.schema.get_field_index(name), name, micro[name])
        yield batch


def _in_microseconds(type_: pa.DataType) -> pa.DataType:
    return nesting.with_leaves(
        type_, lambda leaf: pa.timestamp("us", leaf.tz) if pa.types.is_timestamp(leaf) else leaf
    )


def _agree(fine: pa.Array, coarse: pa.Array, test: Callable[..., bool]) -> bool:
    pairs = zip(nesting.leaves(fine), nesting.leaves(coarse), strict=True)
    return all(
        test(columns.values(a.drop_null()), columns.values(b.drop_null()))
        for a, b in pairs
        if a.type != b.type
    )


def _in_range(fine: np.ndarray, coarse: np.ndarray) -> bool:
    """Within a tick, since the time of day of an instant before 1970 may be stored as negative."""
    return bool((np.abs(fine // 1000 - coarse) <= 1).all())


def _exact(fine: np.ndarray, coarse: np.ndarray) -> bool:
    """The product wraps just as the finer value has."""
    return np.array_equal(fine, coarse * 1000)
