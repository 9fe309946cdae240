"""Distinct counts in fixed space: HyperLogLog, with Ertl's estimator, which needs no bias tables.

A value's hash picks a register, which keeps the longest run of leading zeros among the rest of the
bits. Registers merge by maximum. The hash is part of the saved format, and must never change.
"""

import math
import struct
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.algebra.builtin import Aggregate, checked, machine_dtype, plain
from mrframe.algebra.monoid import Binding, Input
from mrframe.algebra.vectors import UNROUNDED

Registers = NDArray[np.uint8]
U = np.uint64


class ApproxDistinct(Aggregate):
    """An estimate of the number of distinct values, by HyperLogLog.

    The standard error is 1.04 / sqrt(2**precision): 1.6% by default, for 4 KiB a group. No order
    or split can change the result.

    >>> ApproxDistinct().reduce(["a", "b", "a"])
    2
    """

    def __init__(self, column: Input | None = None, *, precision: int = 12) -> None:
        bits = checked(
            "precision", precision, lambda p: p in range(4, 18), "an integer from 4 to 17"
        )
        registers = np.zeros(2 ** int(bits), np.uint8)
        super().__init__([column], registers, _merge, update=_note_python, finalize=_estimate)

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        type_ = self._flat(self._only(types))
        if (dtype := machine_dtype(type_)) is not None:
            update = _note_float if dtype.kind == "f" else _note_integer
            return Binding(self._variant(update=update), (type_,), pa.int64())
        if str(type_).removeprefix("large_") in ("string", "binary"):
            return Binding(self._variant(update=_note_bytes), (pa.large_binary(),), pa.int64())
        return Binding(self._variant(compiled=False), (type_,), pa.int64())

    def _parameters(self) -> dict[str, Any]:
        return {"registers": len(self.identity)}


def _note(registers: Registers, word: np.uint64) -> Registers:
    word += U(0x9E3779B97F4A7C15)  # SplitMix64's mixing function
    word = (word ^ word >> U(30)) * U(0xBF58476D1CE4E5B9)
    word = (word ^ word >> U(27)) * U(0x94D049BB133111EB)
    word ^= word >> U(31)
    register = word & U(len(registers) - 1)
    # The exponent of the top 46 bits, which the register's index cannot reach, counts their zeros.
    top = np.float64(word >> U(18)) + 0.5
    rank = 1023 + 46 - np.int64(np.float64(top).view(np.int64) >> 52)
    registers[register] = max(np.int64(registers[register]), rank)
    return registers


def _note_integer(registers: Registers, value: Any) -> Registers:
    return _note(registers, U(value))


def _note_float(registers: Registers, value: Any) -> Registers:
    """A whole number hashes as the integer does, so a column may widen between two runs."""
    x = np.float64(value)
    if abs(x) < 2.0**63 and x == np.floor(x):
        return _note(registers, U(np.int64(x)))
    return _note(registers, U(np.float64(x if x == x else np.nan).view(U)))


def _note_bytes(registers: Registers, data: Any) -> Registers:
    word = U(0xCBF29CE484222325)  # FNV-1a
    for i in range(len(data)):
        word = (word ^ U(data[i])) * U(0x100000001B3)
    return _note(registers, word)


def _note_python(registers: Registers, value: Any) -> Registers:
    with np.errstate(over="ignore"):
        if isinstance(value, Decimal) and value.is_finite():
            value = int(value) if value == int(value) else value.normalize(UNROUNDED)
        if isinstance(value := plain(value), float):
            return _note_float(registers, value)
        if isinstance(value, int) and -(2**63) <= value < 2**64:
            return _note_integer(registers, value % 2**64)
        return _note_bytes(registers, _as_bytes(value))


def _as_bytes(value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    if isinstance(value, tuple):
        parts = [_as_bytes(plain(item)) for item in value]
        return b"".join(struct.pack("<q", len(part)) + part for part in parts)
    if isinstance(value, set | frozenset | dict) or " at 0x" in repr(value):
        raise TypeError(f"a {type(value).__name__} has no text that is the same in every process")
    return str(value).encode("utf-8", "surrogatepass")


def _merge(a: Registers, b: Registers) -> Registers:
    for i in range(len(a)):
        a[i] = max(a[i], b[i])
    return a


def _estimate(registers: Registers) -> int:
    size = len(registers)
    empty, weight = 0, 0.0
    for rank in registers:
        empty += rank == 0
        weight += (rank != 0) / (1 << np.int64(rank))
    if empty == size:
        return 0
    # The empty registers weigh what the series sigma says: x + x**2 + 2 x**4 + 4 x**8 + ...
    power = sigma = empty / size
    factor = 1.0
    while sigma + power * power * factor != sigma:
        power *= power
        sigma, factor = sigma + power * factor, 2 * factor
    return round(size * size / (2 * math.log(2)) / (weight + size * sigma))
