"""Convert a Frame's rows to Arrow, NumPy or pandas for the user, and a function's result back."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from itertools import chain
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from mrframe.errors import UsageError
from mrframe.kernels import columns, tables
from mrframe.kernels.python_values import require_whole_times, to_python
from mrframe.operators.nested import is_fragile, is_none, rebuilt

BatchFormat = Literal["arrow", "numpy", "pandas", "torch"]
Converter = Callable[[pa.Table], Any]


def converter(format: BatchFormat) -> Converter:
    if not isinstance(format, str) or format not in _CONVERTERS:
        raise UsageError(f"format must be 'arrow', 'numpy', 'pandas' or 'torch', not {format!r}")
    if format == "pandas" and find_spec("pandas") is None:
        raise UsageError(
            "a DataFrame needs pandas, which is not installed; an Arrow table does not"
        )
    if format == "torch" and find_spec("torch") is None:
        raise UsageError("tensors need torch, which is not installed; NumPy's arrays do not")
    return partial(_converted, format)


def returned(result: Any, given: pa.Schema, what: str) -> pa.Table:
    """What a function has made of rows with those columns, in any format."""
    pd = sys.modules.get("pandas")
    if pd and isinstance(result, pd.Series):
        raise UsageError(f"{what} is a Series; make it a DataFrame, as its to_frame() does")
    if is_frame := pd and isinstance(result, pd.DataFrame):
        result = tables.with_named_index(result)
    if not (is_frame or isinstance(result, Mapping)) or not any(map(is_fragile, given.types)):
        return tables.from_any(result, what)
    arrays = _rebuilt_columns(result, tables.columns_of(given), what)
    if not is_frame:
        return tables.from_any({**result, **arrays}, what)
    rest = result.copy(deep=False)
    for name in arrays:
        rest[name] = None
    table = tables.from_any(rest, what)
    for name, array in arrays.items():
        table = table.set_column(result.columns.get_loc(name), str(name), array)
    return table


def _rebuilt_columns(result: Any, types: Mapping[str, Any], what: str) -> dict[Any, pa.Array]:
    """Those of Python objects that were fragile, or are new and so may come from one that was."""
    arrays = {}
    for name, values in result.items():
        plain = type(values) in (list, np.ndarray)
        objects = type(values) is list or getattr(values, "dtype", None) == np.dtype(object)
        if not objects or np.ma.isMA(values) or (name in types and not is_fragile(types[name])):
            continue
        try:
            arrays[name] = rebuilt(values, types.get(name, pa.null()), is_none if plain else _is_na)
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise UsageError(f"cannot make a column of {name!r} in {what}: {error}") from None
    return arrays


def _is_na(value: Any) -> bool:
    import pandas as pd

    return pd.api.types.is_scalar(value) and bool(pd.isna(value))


def _converted(format: BatchFormat, table: pa.Table) -> Any:
    try:
        return _CONVERTERS[format](tables.exported(table))
    except (ValueError, OverflowError, pa.ArrowNotImplementedError) as error:
        raise UsageError(f"{format} cannot hold these rows, so cast them first: {error}") from None


def _numpy(table: pa.Table) -> dict[str, Any]:
    for column in table.columns:
        for chunk in column.chunks:
            require_whole_times(chunk)
    return tables.to_numpy(_decoded(table))  # Arrow cannot join up every two dictionaries


def _torch(table: pa.Table) -> dict[str, Any]:
    import torch

    arrays = _numpy(table)
    for name, array in arrays.items():
        vectors = pa.types.is_fixed_size_list(table[name].type)
        if np.ma.isMA(array) or (vectors and table[name].null_count):
            raise ValueError(f"{name!r} has nulls, which must be filled or filtered out")
    return {n: torch.from_numpy(a) if a.dtype.kind in "biuf" else a for n, a in arrays.items()}


def _pandas(table: pa.Table) -> Any:
    try:
        return _data_frame(table)
    except (ValueError, TypeError, pa.ArrowNotImplementedError):
        # Unlike a dictionary's values, categories must differ, and none may be null or NaN.
        return _data_frame(_decoded(table))


def _decoded(table: pa.Table) -> pa.Table:
    for index, type_ in enumerate(table.schema.types):
        if pa.types.is_dictionary(type_):
            plain = columns.decoded(type_)
            chunks = [columns.cast(chunk, plain) for chunk in table.column(index).chunks]
            table = table.set_column(
                index, table.field(index).name, pa.chunked_array(chunks, plain)
            )
    return table


def _data_frame(table: pa.Table) -> Any:
    """Only integers and booleans with nulls among them need pandas' masked types."""
    import pandas as pd

    own = [
        field.name
        for field, column in zip(table.schema, table.columns, strict=True)
        if is_fragile(field.type)
        or (column.null_count and (pa.types.is_integer(field.type) or field.type == pa.bool_()))
    ]
    # What pandas noted in a file would make an index of a column, unless some step had lost it.
    frame = table.drop_columns(own).to_pandas(integer_object_nulls=True, ignore_metadata=True)
    for name in own:
        if is_fragile(table[name].type):
            values = chain.from_iterable(map(to_python, table[name].chunks))
            column = np.fromiter(values, object, table.num_rows)
        else:
            array = tables.to_numpy(table.select([name]))[name]
            kind = pd.arrays.BooleanArray if array.dtype == bool else pd.arrays.IntegerArray
            column = kind(np.ma.getdata(array), np.ma.getmaskarray(array))
        frame.insert(table.schema.get_field_index(name), name, column)
    for name, type_ in tables.columns_of(table.schema).items():
        if pa.types.is_dictionary(type_):
            frame[name] = frame[name].copy()  # its codes may be a read-only view of the indices
    return frame


_CONVERTERS: dict[BatchFormat, Converter] = {
    "arrow": lambda table: table,
    "numpy": _numpy,
    "pandas": _pandas,
    "torch": _torch,
}
