"""`int` and `float` of text. Underscores and other scripts' digits bail out."""

import numpy as np

from mrframe.compiler.intrinsics import (
    R,
    allocate,
    byte,
    bytes_within,
    call_c,
    lowest_bit,
    put_byte,
    require,
    size_of,
    start_of,
    table_address,
    word,
)
from mrframe.compiler.library.text import emit, end_of
from mrframe.compiler.table import implements
from mrframe.compiler.values import WORD

_SPACES = " \t\n\v\f\r"
_INT_DIGITS, _FLOAT_DIGITS = 19, 15  # the most that an int64 may hold, and that any float does
_POWERS = 10 ** np.arange(_FLOAT_DIGITS + 1)


def _digits(address: int, stop: int, value: int) -> tuple[int, int]:
    """Where the digits that start here end, and the value with them appended."""
    while True:
        # Eight at a time, by pairs and then fours, as a branch for each would be mispredicted.
        last = 1 << max(min(stop - address, WORD), 0)
        count = lowest_bit(bytes_within(address, ord("0"), 9) ^ -1 | last)
        half = 4 * (WORD - count)
        digits = (word(address) & 0x0F0F0F0F0F0F0F0F) << half << half
        digits = (10 * digits + (digits >> 8)) & 0x00FF00FF00FF00FF
        digits = (100 * digits + (digits >> 16)) & 0x0000FFFF0000FFFF
        digits = (10_000 * digits + (digits >> 32)) & 0xFFFFFFFF
        address, value = address + count, value * _power_of_ten(count) + digits
        if count < WORD:
            return address, value


def _power_of_ten(exponent: int) -> int:
    return word(table_address(_POWERS) + WORD * exponent)


@implements(int, str)
def _parsed_int(text: str, /) -> int:
    require(text != "")
    if byte(start_of(text)) <= ord(" ") or byte(end_of(text) - 1) <= ord(" "):
        text = text.strip(_SPACES)
    sign = byte(start_of(text))
    start = start_of(text) + ((sign == ord("-")) | (sign == ord("+")))
    stop, value = _digits(start, end_of(text), 0)
    require(stop == end_of(text) and 0 < stop - start <= _INT_DIGITS and value >= 0)
    return 0 - value if sign == ord("-") else value


@implements(float, str)
def _parsed_float(text: str, /) -> float:
    is_negative = byte(start_of(text)) == ord("-")
    start = start_of(text) + is_negative
    stop, value = _digits(start, end_of(text), 0)
    count, decimals = stop - start, 0
    if stop < end_of(text) and byte(stop) == ord("."):
        start = stop + 1
        stop, value = _digits(start, end_of(text), value)
        decimals = stop - start
    if stop == end_of(text) and 0 < count + decimals <= _FLOAT_DIGITS:
        # Both are exact, so the division rounds correctly (Clinger, 1990).
        return float(value) / float(_power_of_ten(decimals)) * float(1 - 2 * is_negative)
    return _parsed_by_cpython(text.strip(_SPACES))


def _parsed_by_cpython(text: str) -> float:
    stop, start = allocate(WORD), R.top
    emit(text)
    put_byte(allocate(1), 0)
    value = call_c(float, "PyOS_string_to_double", start, stop, 0)
    call_c(None, "PyErr_Clear")
    require(text != "" and word(stop) == start + size_of(text))
    R.top = stop
    return value
