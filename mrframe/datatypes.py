"""The ways in which a user may name a column's type."""

import datetime
import re
from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.errors import UsageError

# Arrow's own "float" has 32 bits, which is not what a Python programmer means by it.
_COMMON = {
    "float": pa.float64(),
    "int": pa.int64(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    datetime.date: pa.date32(),
    datetime.datetime: pa.timestamp("us"),
}
_DECIMAL = re.compile(r"decimal(?:128)?\((\d+), *(\d+)\)")


def parse_type(type_: Any) -> pa.DataType:
    """An Arrow type, its name, or a Python or NumPy type."""
    try:
        if isinstance(type_, pa.DataType):
            return type_
        if type_ in _COMMON:
            return _COMMON[type_]
        if isinstance(type_, str):
            digits = _DECIMAL.fullmatch(type_)
            return pa.decimal128(*map(int, digits.groups())) if digits else pa.type_for_alias(type_)
        if type_ is not None:
            return pa.from_numpy_dtype(np.dtype(type_))
    except (ValueError, TypeError, pa.ArrowException):
        pass
    raise UsageError(f"{type_!r} is not a type, such as 'string', 'int64', 'float64' or 'date'")
