"""The types that a user declares for the columns of CSV and JSON files."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from mrframe.errors import UsageError

NUMBER: Any = object()  # for a command's column: whole if every value is, and otherwise a float

# Arrow's own "float" has 32 bits, which is not what a Python programmer means by it.
_COMMON = {
    "float": pa.float64(),
    "int": pa.int64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    datetime.date: pa.date32(),
    datetime.datetime: pa.timestamp("us"),
}


def declared_types(types: Mapping[str, Any] | None) -> dict[str, pa.DataType]:
    if types is not None and not (isinstance(types, Mapping) and {*map(type, types)} <= {str}):
        raise UsageError(f"types maps columns' names to their types; it cannot be {types!r}")
    return {name: _parse(type_) for name, type_ in (types or {}).items()}


def _parse(type_: Any) -> pa.DataType:
    """An Arrow type, its name, or a Python or NumPy type."""
    try:
        if type_ is NUMBER or isinstance(type_, pa.DataType):
            return type_
        if type_ in _COMMON:
            return _COMMON[type_]
        if isinstance(type_, str):
            return pa.type_for_alias(type_)
        if type_ is not None:
            return pa.from_numpy_dtype(np.dtype(type_))
    except (ValueError, TypeError, pa.ArrowException):
        pass
    raise UsageError(f"{type_!r} is not a type, such as 'string', 'int64', 'float64' or 'date'")


def overflows(floats: ArrayLike, type_: pa.DataType) -> NDArray[np.bool_]:
    """Which of them a narrower type of float would make infinite."""
    with np.errstate(over="ignore"):
        narrow = np.asarray(floats).astype(f"f{type_.byte_width}")
    return np.asarray(np.isinf(narrow) & np.isfinite(floats))
