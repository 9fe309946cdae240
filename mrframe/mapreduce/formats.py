"""The forms in which a user may have a Frame's rows."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from mrframe.errors import UsageError
from mrframe.kernels import tables

Format = Literal["arrow", "numpy", "pandas"]
Converter = Callable[[pa.Table], Any]


def converter(format: Format) -> Converter:
    if not isinstance(format, str) or format not in _CONVERTERS:
        raise UsageError(f"format must be 'arrow', 'numpy' or 'pandas', not {format!r}")
    if format == "pandas" and find_spec("pandas") is None:
        raise UsageError(
            "a DataFrame needs pandas, which is not installed; an Arrow table does not"
        )
    return partial(_converted, format)


def _converted(format: Format, table: pa.Table) -> Any:
    try:
        return _CONVERTERS[format](table)
    except (ValueError, pa.ArrowNotImplementedError) as error:
        raise UsageError(f"{format} cannot hold these rows, so cast them first: {error}") from None


def _pandas(table: pa.Table) -> Any:
    """Only integers and booleans with nulls among them need pandas' masked types."""
    import pandas as pd

    masked = [
        field.name
        for field, column in zip(table.schema, table.columns, strict=True)
        if column.null_count and (pa.types.is_integer(field.type) or field.type == pa.bool_())
    ]
    # What pandas noted in a file would make an index of a column, unless some step had lost it.
    frame = table.drop_columns(masked).to_pandas(integer_object_nulls=True, ignore_metadata=True)
    for name, array in tables.to_numpy(table.select(masked)).items():
        kind = pd.arrays.BooleanArray if array.dtype == bool else pd.arrays.IntegerArray
        column = kind(np.ma.getdata(array), np.ma.getmaskarray(array))
        frame.insert(table.schema.get_field_index(name), name, column)
    return frame


_CONVERTERS: dict[Format, Converter] = {
    "arrow": lambda table: table,
    "numpy": tables.to_numpy,
    "pandas": _pandas,
}
