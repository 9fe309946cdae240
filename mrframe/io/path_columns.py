"""The columns that a file's path gives: one for each folder such as `year=2024`, and the path."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from mrframe.io.files import File
from mrframe.kernels import columns

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def folder_values(file: File) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in file.folders)
    return {unquote(k): None if v == _HIVE_NULL else unquote(v) for k, is_, v in pairs if k and is_}


def folder_types(files: Sequence[File]) -> dict[str, pa.DataType]:
    types: dict[str, pa.DataType] = {}
    for file in files:
        for name, value in folder_values(file).items():
            types.setdefault(name, pa.int64())
            if value is not None and not _PLAIN_INTEGER.fullmatch(value):
                types[name] = pa.string()
    return types


def with_column(batch: pa.RecordBatch, name: str, value: pa.Array, *, key: bool) -> pa.RecordBatch:
    """Every row gets the one `value`; as a dictionary, if the column is only grouped by."""
    zeros = columns.from_numpy(np.zeros(batch.num_rows, np.int32))
    if key and not value.null_count:
        return batch.append_column(name, pa.DictionaryArray.from_arrays(zeros, value))
    return batch.append_column(name, value.take(zeros))


def one_value(value: str | None, type_: pa.DataType) -> pa.Array:
    if value is None:
        return pa.nulls(1, type_)
    text = np.frombuffer(value.encode(errors="backslashreplace"), np.uint8)
    return columns.cast(columns.from_spans(pa.string(), text, np.array([0, len(text)])), type_)
