"""The types of CSV columns. A column is given a type only if no two of its values would merge."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mrframe.errors import UsageError

INFERRED = [pa.null(), pa.int64(), pa.float64(), pa.string()]  # each holds the ones before it

_MISSING = ("", "NA", "N/A", "null", "NULL")  # nulls, but only among numbers
_WHOLE = r"-?(0|[1-9]\d{0,17})"  # `007` and 20-digit ids are text
_PATTERNS = {
    pa.int64(): _WHOLE,
    # A whole number of over 15 digits may not survive as a float.
    pa.float64(): r"[-+]?((0|[1-9]\d{0,14})|((0|[1-9]\d*)\.\d*|\.\d+)([eE][-+]?\d+)?"
    r"|(0|[1-9]\d*)[eE][-+]?\d+|(?i:nan|inf|infinity))",
}


def parse(type_: Any) -> pa.DataType:
    """An Arrow type, its name, or a Python or NumPy type."""
    try:
        if isinstance(type_, pa.DataType):
            return type_
        return (
            pa.type_for_alias(type_)
            if isinstance(type_, str)
            else pa.from_numpy_dtype(np.dtype(type_))
        )
    except (ValueError, TypeError, pa.ArrowException):
        raise UsageError(f"{type_!r} is not a type") from None


def infer(values: Sequence[str]) -> pa.DataType:
    return narrowest(pa.array([value or None for value in values], pa.string()))


def narrowest(strings: pa.Array, after: pa.DataType | None = None) -> pa.DataType:
    candidates = INFERRED if after is None else INFERRED[INFERRED.index(after) + 1 :]
    numbers = _without_missing(strings)
    if after in (None, pa.null()) and numbers.null_count == len(numbers) > strings.null_count:
        return pa.string()  # `NA` with no number beside it may be a country
    return next(type_ for type_ in candidates if misfit(strings, type_) is None)


def misfit(strings: pa.Array, type_: pa.DataType) -> str | None:
    """The first value that is not of this inferred type, if there is one."""
    if pa.types.is_string(type_):
        return None
    if not pa.types.is_null(type_):
        fits = pc.match_substring_regex(_without_missing(strings), f"^({_PATTERNS[type_]})$")
        strings = strings.filter(pc.invert(fits))
    return next((value.as_py() for value in strings.drop_null()), None)


def cast(strings: pa.Array, type_: pa.DataType) -> pa.Array:
    if pa.types.is_null(type_):
        return pa.nulls(len(strings))
    is_text = pa.types.is_string(type_) or pa.types.is_large_string(type_)
    return (strings if is_text else _without_missing(strings)).cast(type_)


def is_header(first: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """The first row names the columns, unless it has numbers just where the next rows have."""
    numeric = (pa.int64(), pa.float64())
    below = [infer([row[i] for row in rows if i < len(row)]) for i in range(len(first))]
    above = [infer([value]) for value, type_ in zip(first, below, strict=True) if type_ in numeric]
    return not any(type_ in numeric for type_ in above) or pa.string() in above


def _without_missing(strings: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(strings, pa.array(_MISSING)), None, strings)
