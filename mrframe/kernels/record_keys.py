"""Keys of Records as bytes that are the same in every process, and equal when the keys are.

Python's `hash` differs from process to process, and pickles of equal values can differ too. Text is
its UTF-8, and any other key starts with a byte that no UTF-8 starts with. Compiled code writes the
same bytes, in `compiler.library.keys`.
"""

import dataclasses
import datetime as dt
import enum
import math
import struct
import uuid
import zlib
from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.errors import UsageError

PAIR_KEY = ("the pairs' keys",)  # stands for the first of each pair, where a Frame names columns
SUPPORTED = (
    "None, a number, str, bytes, a date, time, datetime or timedelta, a UUID, an enum, "
    "or a tuple, frozenset or frozen dataclass of those"
)
NONE, INTEGER, FLOAT, TUPLE, _RATIO, _RARER = (bytes([0x80 + number]) for number in range(6))
LONG_PART = 255  # a part is followed by its size in one byte, or in eight and then this
SCRAMBLER = 0x9E3779B1
_UTC_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def encode(key: Any) -> bytes:
    """Numbers of any type are equal as in a `dict`; and every NaN is one key."""
    if isinstance(key, str):
        return key.encode("utf-8", "surrogatepass")
    if type(key) is int and abs(key) < 1 << 63:
        return INTEGER + key.to_bytes(key.bit_length() // 8 + 1, "little", signed=True)
    if isinstance(key, tuple):
        return _joined(TUPLE, [encode(item) for item in key])
    if isinstance(key, np.generic):
        key = _from_numpy(key)
    if isinstance(key, int | float | Decimal | Fraction):
        return _encode_number(key)
    return NONE if key is None else _RARER + _encode_rarer(key)


def _encode_number(key: int | float | Decimal | Fraction) -> bytes:
    """As a small integer if it is one, or else as a float if it is one, or else as a ratio."""
    if isinstance(key, Decimal) and not key.is_finite():
        key = math.nan if key.is_nan() else float(key)
    if isinstance(key, float) and not (key.is_integer() and abs(key) < 1 << 63):
        return FLOAT + struct.pack("<d", math.nan if math.isnan(key) else key)
    top, bottom = key.as_integer_ratio()
    if bottom == 1 and abs(top) < 1 << 63:
        return encode(int(top))
    with suppress(OverflowError):
        if (top / bottom).as_integer_ratio() == (top, bottom):
            return encode(top / bottom)
    return _RATIO + b"%x/%x" % (top, bottom)


def _encode_rarer(key: Any) -> bytes:
    if isinstance(key, bytes):
        return b"b" + key
    if isinstance(key, dt.datetime):
        aware = key.utcoffset() is not None
        since = key - (_UTC_EPOCH if aware else _UTC_EPOCH.replace(tzinfo=None))
        return (b"Z" if aware else b"T") + encode(since)
    if isinstance(key, dt.date):
        return b"d%x" % key.toordinal()
    if isinstance(key, dt.time):
        zone = None if key.utcoffset() is None else key.tzinfo
        return b"h" + encode(dt.datetime.combine(_UTC_EPOCH, key, zone))
    if isinstance(key, dt.timedelta):  # pandas' own has nanoseconds
        return b"D" + encode(
            (key.days, key.seconds, key.microseconds, getattr(key, "nanoseconds", 0))
        )
    if isinstance(key, uuid.UUID):
        return b"u" + key.bytes
    if isinstance(key, frozenset):
        return _joined(b"f", sorted(map(encode, key)))
    kind = type(key)
    name = f"{kind.__module__}.{kind.__qualname__}"
    if isinstance(key, enum.Enum):
        return b"e" + encode((name, key.value if isinstance(key, enum.Flag) else key.name))
    if dataclasses.is_dataclass(key):
        settings = kind.__dataclass_params__
        if settings.frozen and settings.eq:
            compared = (getattr(key, f.name) for f in dataclasses.fields(key) if f.compare)
            return b"c" + encode((name, *compared))
    raise UsageError(f"a key cannot be a {kind.__name__}; it must be {SUPPORTED}")


def canonical(key: Any) -> Any:
    """The key as a result shows it: -0.0 is 0.0."""
    if isinstance(key, float | np.floating):
        return abs(key) if key == 0 else key
    return tuple(map(canonical, key)) if type(key) is tuple else key


def partition_of(encoded: bytes, partitions: int) -> int:
    # A CRC is linear, so patterns in the keys survive it; the multiplication breaks them up.
    return (zlib.crc32(encoded) * SCRAMBLER & 0xFFFFFFFF) * partitions >> 32


def encode_all(keys: Collection[Any]) -> list[bytes]:
    if set(map(type, keys)) == {str}:
        with suppress(UnicodeEncodeError):
            return list(map(str.encode, keys))
    return list(map(encode, keys))


def partitions_of(encoded: Collection[bytes], partitions: int) -> NDArray[np.int64]:
    """Each one's `partition_of`."""
    checksums = np.fromiter(map(zlib.crc32, encoded), np.uint32, len(encoded))
    return (checksums * np.uint32(SCRAMBLER)).astype(np.int64) * partitions >> 32


def rows_by_partition(chosen: NDArray[np.int64], partitions: int) -> list[NDArray[np.intp]]:
    """The positions that each partition has been chosen at, in order."""
    order = np.argsort(chosen.astype(np.min_scalar_type(partitions)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(chosen, minlength=partitions))[:-1])


def _joined(tag: bytes, parts: list[bytes]) -> bytes:
    return tag + b"".join([part + _size(len(part)) for part in parts])


def _size(size: int) -> bytes:
    return size.to_bytes() if size < LONG_PART else struct.pack("<qB", size, LONG_PART)


def _from_numpy(key: np.generic) -> Any:
    if isinstance(key, np.datetime64 | np.timedelta64) and isinstance(key.item(), int):
        coarser = key.astype(f"{key.dtype.kind}8[us]")
        if coarser != key or isinstance(coarser.item(), int):
            raise UsageError(f"the key {key!r} is beyond Python's datetime; make it an integer")
        return coarser.item()
    return key.item()
