"""Convert a column's fields, in a given notation, to an Arrow array."""

import enum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.io.csv.fields import Fields
from mrframe.io.from_text import from_text
from mrframe.io.json.shapes import from_json
from mrframe.io.schemas import overflows
from mrframe.kernels import columns
from mrframe.kernels.columns import allocate
from mrframe.kernels.parsing import csv_numbers as numbers
from mrframe.kernels.parsing.csv_dates import (
    DAY_MICROSECONDS,
    LOCAL,
    ZONED,
    read_dates,
    read_formatted,
)
from mrframe.kernels.parsing.csv_numbers import BAD, BOOLEAN, EMPTY, FRACTION, HARD, MISSING, WHOLE

Rows = NDArray[np.bool_]


class Notation(enum.IntEnum):
    """A way of writing numbers or dates."""

    POINT = 0  # 1,234.5
    COMMA = 1  # 1.234,5
    DAY_FIRST = 2
    MONTH_FIRST = 3
    FORMAT = 4  # the user's own date_format


NUMBERS, DATES = (Notation.POINT, Notation.COMMA), (Notation.DAY_FIRST, Notation.MONTH_FIRST)


class Parsed(NamedTuple):
    """A column parsed in one notation: each field's value, and flags that classify it."""

    fields: Fields
    column: int
    notation: Notation
    together: int  # all of the flags
    flags: NDArray[np.int64]
    wholes: NDArray[np.int64]  # or microseconds
    floats: NDArray[np.float64]

    def having(self, flags: int) -> Rows:
        return (self.flags & flags).astype(np.bool_)

    def plain(self, rows: Rows) -> pa.Array:
        """These numbers, as text that Arrow can parse."""
        text, _, _, _, quote = self.fields.column(self.column)
        starts, ends = self.fields.starts[rows, self.column], self.fields.ends[rows, self.column]
        data = allocate(int((ends - starts).sum()) + 1, np.uint8)
        offsets = allocate(len(starts) + 1, np.int64)
        numbers.plain_numbers(text, starts, ends, quote, b".,"[self.notation], data, offsets)
        return columns.from_spans(pa.string(), data, offsets)

    def as_floats(self) -> NDArray[np.float64]:
        if self.together & HARD:
            hard = self.having(HARD)
            self.floats[hard] = columns.values(self.plain(hard).cast(pa.float64()))
        return self.floats


def parse(fields: Fields, index: int, notation: Notation) -> Parsed:
    flags, wholes = allocate(fields.rows, np.int64), allocate(fields.rows, np.int64)
    floats = allocate(fields.rows * (notation in NUMBERS), np.float64)
    if notation in NUMBERS:
        together = numbers.read_numbers(
            *fields.column(index), b".,"[notation], flags, wholes, floats
        )
    elif notation is Notation.FORMAT:
        form = np.frombuffer(str(fields.layout.options.date_format).encode(), np.uint8)
        together = read_formatted(
            *fields.column(index), form, np.empty(128, np.int64), flags, wholes
        )
    elif not fields.may_hold_dates:
        flags = parse(fields, index, Notation.POINT).flags & (EMPTY | MISSING)
        flags[flags == 0], wholes[:] = BAD, 0
        together = int(np.bitwise_or.reduce(flags))
    else:
        together = read_dates(*fields.column(index), notation is Notation.DAY_FIRST, flags, wholes)
    return Parsed(fields, index, notation, together, flags, wholes, floats)


def notations_for(type_: pa.DataType) -> tuple[Notation, ...]:
    """The notations in which a type can be written. With none, its values are read by `cast`."""
    if pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_):
        return NUMBERS
    if pa.types.is_timestamp(type_) and type_.unit == "ns":
        return (Notation.FORMAT,)
    if pa.types.is_date(type_) or pa.types.is_timestamp(type_):
        return (Notation.FORMAT, *DATES)
    return NUMBERS[:1] if pa.types.is_boolean(type_) else ()


def convert(parsed: Parsed, type_: pa.DataType) -> tuple[pa.Array, Rows | None]:
    """The array, and the rows that do not fit the type, if any. Those are null in it."""
    if pa.types.is_null(type_):
        return pa.nulls(parsed.fields.rows), None
    values, misfits = _machine_values(parsed, type_)
    valid = ~parsed.having(EMPTY | MISSING) if parsed.together & (EMPTY | MISSING) else None
    if parsed.together & BAD or misfits is not None:
        misfits = parsed.having(BAD) | (False if misfits is None else misfits)
        misfits &= True if valid is None else valid
        valid = ~misfits if valid is None else valid & ~misfits
    if values is None:
        text = parsed.plain(np.ones(parsed.fields.rows, np.bool_))
        array = columns.from_spans(pa.string(), *columns.spans(text), valid)
    elif pa.types.is_timestamp(type_):
        array = columns.from_numpy(values, valid).view(pa.timestamp("us", type_.tz))
    else:
        array = columns.from_numpy(values, valid)
        array = array.view(pa.date32()) if pa.types.is_date(type_) else array
    array, refused = cast(array, type_)
    return array, refused if misfits is None else misfits | (False if refused is None else refused)


def _machine_values(parsed: Parsed, type_: pa.DataType) -> tuple[NDArray[Any] | None, Rows | None]:
    """The values for NumPy (None if Arrow must parse them), and the rows that do not fit."""

    def having(flags: int) -> Rows | None:
        return parsed.having(flags) if parsed.together & flags else None

    if pa.types.is_timestamp(type_):
        return parsed.wholes, having(LOCAL if type_.tz else ZONED)
    if pa.types.is_date(type_):
        days, time = np.divmod(parsed.wholes, DAY_MICROSECONDS)
        return days.astype(np.int32), (time != 0) | parsed.having(ZONED)
    if pa.types.is_boolean(type_):
        return parsed.wholes == 1, parsed.having(FRACTION) | (parsed.wholes >> 1 != 0)
    if pa.types.is_floating(type_):
        if pa.types.is_float64(type_):
            return parsed.as_floats(), having(BOOLEAN)
        return parsed.as_floats(), parsed.having(BOOLEAN) | overflows(parsed.as_floats(), type_)
    if pa.types.is_decimal(type_) or pa.types.is_uint64(type_):
        return None, having(BOOLEAN)
    if not parsed.together & FRACTION:
        return parsed.wholes, having(BOOLEAN)
    floats, whole = parsed.as_floats(), parsed.having(WHOLE)
    integral = parsed.having(FRACTION) & (np.abs(floats) < 2**53) & (floats == np.floor(floats))
    values = np.where(whole, parsed.wholes, np.where(integral, floats, 0).astype(np.int64))
    return values, ~(whole | integral)


def cast(array: pa.Array, type_: pa.DataType) -> tuple[pa.Array, Rows | None]:
    """Cast, and return the rows that fail too. Arrow does not name them, so this bisects."""
    try:
        if not columns.is_text(array.type) or array.type == type_:
            return columns.cast(array, type_), None
        return (from_json if pa.types.is_nested(type_) else from_text)(array, type_), None
    except pa.ArrowInvalid:
        if len(array) == 1:
            return pa.nulls(1, type_), np.ones(1, np.bool_)
    halves = [cast(half, type_) for half in (array[: len(array) // 2], array[len(array) // 2 :])]
    refused = [np.zeros(len(half), np.bool_) if bad is None else bad for half, bad in halves]
    return pa.concat_arrays([half for half, _ in halves]), np.concatenate(refused)
