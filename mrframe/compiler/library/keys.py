"""Keys as bytes, and their partitions, exactly as `kernels.record_keys` has them."""

import math
import zlib
from typing import Any

import numpy as np

from mrframe.compiler.intrinsics import (
    R,
    allocate,
    byte,
    convert,
    llvm,
    load,
    put_byte,
    refuse,
    table_address,
    write,
)
from mrframe.compiler.library.text import emit
from mrframe.compiler.values import INT_MIN, WORD
from mrframe.kernels.record_keys import FLOAT, INTEGER, LONG_PART, NONE, SCRAMBLER, TUPLE

_ONES = 0xFFFFFFFF
_CRC_TABLE = np.array([zlib.crc32(bytes([i]), _ONES) ^ _ONES for i in range(256)], np.uint32)


def encode(key: Any) -> None:
    """Append a key's bytes to the arena."""
    if type(key) is str:
        emit(key)
    elif type(key) is tuple:
        put_byte(allocate(1), TUPLE[0])
        for part in key:
            start = R.top
            encode(part)
            if (size := R.top - start) >= LONG_PART:
                write(allocate(WORD), size)
            put_byte(allocate(1), min(size, LONG_PART))
    elif key is None:
        put_byte(allocate(1), NONE[0])
    elif not isinstance(key, int | float):
        refuse("a key is a " + type(key).__name__)
    elif key != INT_MIN if isinstance(key, int) else _is_integer(key):
        bits = 64 - llvm("ctlz", abs(int(key)), False)
        _number(INTEGER[0], int(key), bits // 8 + 1)
    else:
        _number(FLOAT[0], convert("bitcast", float(key) if key == key else math.nan, int), WORD)


def _is_integer(x: float) -> bool:
    return llvm("floor", x) == x and abs(x) < 2.0**63


def _number(tag: int, bits: int, size: int) -> None:
    put_byte(address := allocate(1 + size), tag)
    write(address + 1, bits)


def canonical(key: Any) -> Any:
    """The key as a result shows it: -0.0 is 0.0."""
    if type(key) is not tuple:
        return key + 0.0 if type(key) is float else key
    parts: tuple[Any, ...] = ()
    for part in key:
        parts += (canonical(part),)
    return parts


def partition_of(start: int, stop: int, partitions: int) -> int:
    """Of the encoded key that lies there."""
    crc = _ONES
    while start < stop:
        entry = table_address(_CRC_TABLE) + 4 * ((crc ^ byte(start)) & 0xFF)
        crc, start = load(np.uint32, entry) ^ crc >> 8, start + 1
    return ((crc ^ _ONES) * SCRAMBLER & _ONES) * partitions >> 32
