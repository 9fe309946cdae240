"""Where Frames and Records begin.

`paths` is a file, a folder, a glob or a list of those. `partitions` is the number of calls that
share the input; by default it follows the input's size and the number of workers.
`path_column` names a further column, which holds the path of each row's file.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.dataflow import checked_partitions
from mrframe.errors import UsageError
from mrframe.frame import Frame
from mrframe.io.files import Paths
from mrframe.io.memory import ItemSource, TableSource
from mrframe.io.text import TextSource
from mrframe.kernels import tables
from mrframe.mapreduce.plan import Plan
from mrframe.records import Records

if TYPE_CHECKING:
    import pandas as pd


def read_text(
    paths: Paths, *, path_column: str | None = None, partitions: int | None = None
) -> Frame:
    """UTF-8 text, as one column, "line". A line ends at LF, CRLF or CR."""
    return Frame(Plan(TextSource(paths, checked_partitions(partitions), path_column)))


def read_parquet(
    paths: Paths, *, path_column: str | None = None, partitions: int | None = None
) -> Frame:
    """Parquet files. Types widen to fit every file, and a column is null where it is missing."""
    from mrframe.io.parquet import ParquetSource

    return Frame(Plan(ParquetSource(paths, checked_partitions(partitions), path_column)))


def read_csv(
    paths: Paths,
    *,
    delimiter: str | None = None,
    header: bool | None = None,
    names: Sequence[str] | None = None,
    types: Mapping[str, Any] | None = None,
    path_column: str | None = None,
    partitions: int | None = None,
) -> Frame:
    """CSV files. What is left as None is detected; `types` maps column names to Arrow types."""
    from mrframe.io.csv import CsvSource

    source = CsvSource(
        paths, checked_partitions(partitions), path_column, delimiter, header, names, types
    )
    return Frame(Plan(source))


def from_arrow(table: pa.Table, *, partitions: int | None = None) -> Frame:
    """An Arrow table, or anything with the Arrow stream interface."""
    source = TableSource(tables.from_any(table, "the input"), checked_partitions(partitions))
    return Frame(Plan(source))


def from_pandas(data: pd.DataFrame, *, partitions: int | None = None) -> Frame:
    """A DataFrame, with its index if that is named. As in pandas, NaN is a missing value: null."""
    return from_arrow(data, partitions=partitions)


def from_numpy(
    arrays: Mapping[str, NDArray[Any]] | NDArray[Any], *, partitions: int | None = None
) -> Frame:
    """A dict of arrays, a structured array, or one array as the column "value".

    A 2-D array is a column of vectors, and a masked value is null.
    """
    if isinstance(arrays, np.ndarray):
        whole, names = arrays, arrays.dtype.names
        arrays = {name: whole[name] for name in names} if names else {"value": whole}
    return from_arrow(arrays, partitions=partitions)


def from_items(items: Iterable[Any], *, partitions: int | None = None) -> Records:
    """Any Python objects that can be pickled."""
    if not isinstance(items, Iterable):
        raise UsageError(f"from_items takes an iterable, not {items!r}")
    return Records(Plan(ItemSource(list(items), checked_partitions(partitions))))
