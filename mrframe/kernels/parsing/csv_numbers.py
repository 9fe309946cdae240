"""Parse CSV fields as numbers, and flag how each was written.

These loops are the one definition of what a number is: types are inferred from the same flags that
the workers check.
"""

import numpy as np

from mrframe.kernels.bytes import U
from mrframe.kernels.compiling.jit import Bytes, Int32s, Int64s, OutBytes, OutInt64s, helper, kernel
from mrframe.kernels.floats import OutDoubles
from mrframe.kernels.parsing.csv_fields import bare

EMPTY = 1 << 0
MISSING = 1 << 1  # NA and its kin
BAD = 1 << 2
WHOLE = 1 << 3
FRACTION = 1 << 4  # or an exponent, NaN, an infinity, or too many digits for an int64
BOOLEAN = 1 << 5
CODE = 1 << 6  # more of a name than a number: 007, a 20-digit id, +15550100
LONG = 1 << 7  # a whole number that a float might round
EITHER = 1 << 8  # the other notation reads it as something else: 1.234, or 01/02/2024
ODD = 1 << 9  # not the plainest way to write its value
POINT_ZERO = 1 << 10  # 7.0
ZERO_END = 1 << 11  # 7.50
HARD = 1 << 12  # its float is left for `plain_numbers` and a correctly rounding parser
GROUPED = 1 << 13  # by points or commas
STYLE = 20  # from this bit up: the number of decimals, or a boolean's letter case

_POINT, _COMMA, _PLUS, _MINUS, _ZERO, _SPACE, _APOSTROPHE, _E = b".,+-0 'e"
_EXACT = 1 << 53
_POWERS = np.array([float(10**power) for power in range(23)])  # every one that a float holds


def packed(*words: str) -> Int64s:
    return np.array([int.from_bytes(word.encode(), "big") for word in words], np.int64)


MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "null", "none", "\\n")
_PACKED_MISSING = packed(*MISSING_WORDS)
_NAN, _INF, _INFINITY, _TRUE, _FALSE = packed("nan", "inf", "infinity", "true", "false").tolist()


@helper
def lower_word(text: Bytes, start: int, stop: int) -> int:
    """Up to 8 bytes in lower case, as `packed` has them."""
    word = 0
    for at in range(start, stop):
        word = word << 8 | (text[at] | 32 if 65 <= text[at] <= 90 else text[at])
    return word if stop - start <= 8 and text[start] else -1


@helper
def is_missing(text: Bytes, start: int, stop: int) -> bool:
    word, found = lower_word(text, start, min(stop, start + 9)), False
    for other in _PACKED_MISSING:
        found |= word == other
    return found


@helper
def is_digit(text: Bytes, at: int, stop: int) -> bool:
    return bool(at < stop and U(text[U(at)] - _ZERO) < U(10))


@helper
def _sign_size(text: Bytes, at: int, stop: int) -> int:
    if text[U(at)] == _MINUS or text[U(at)] == _PLUS:
        return 1
    return 3 if at + 2 < stop and _three(text, at) == 0xE28892 else 0  # the typographic minus


@helper
def _three(text: Bytes, at: int) -> int:
    return int(text[U(at)] << 16 | text[U(at + 1)] << 8 | text[U(at + 2)])


@helper
def _separator_size(text: Bytes, at: int, stop: int, decimal: int) -> int:
    """The size of a thousands separator here: the other mark, an apostrophe, or any space."""
    if at + 3 >= stop:
        return 0
    if text[at] == _POINT + _COMMA - decimal or text[at] in (_SPACE, _APOSTROPHE):
        return 1
    three = _three(text, at)
    return 2 if three >> 8 == 0xC2A0 else 3 if three in (0xE280AF, 0xE28089, 0xE28099) else 0


@helper
def _word(text: Bytes, start: int, at: int, stop: int, sign: int) -> tuple[int, int, float]:
    word = lower_word(text, at, min(stop, at + 9)) if at < stop else -1
    if word in (_NAN, _INF, _INFINITY):
        return FRACTION | ODD, 0, np.nan if word == _NAN else sign * np.inf
    if at == start and word in (_TRUE, _FALSE):
        case = (text[at] < 97) + 2 * (text[stop - 1] < 97)
        return BOOLEAN | 1 << STYLE + case, int(word == _TRUE), 0.0
    return MISSING if is_missing(text, start, stop) else BAD, 0, 0.0


@helper
def _number(text: Bytes, start: int, stop: int, decimal: int) -> tuple[int, int, float]:
    """The flags, the value as an integer if it is whole, and the value as a float."""
    first = at = start + _sign_size(text, start, stop)
    sign = -1 if at > start and text[U(start)] != _PLUS else 1
    flags = ODD if at > start and text[U(start)] != _MINUS else 0
    mantissa, digits, groups, run, mark = U(0), 0, 0, 0, 0
    while True:
        while is_digit(text, at, stop):
            mantissa, at, run = mantissa * U(10) + U(text[U(at)] - _ZERO), at + 1, run + 1
        digits += run
        if groups and run != 3:
            return BAD, 0, 0.0
        size = _separator_size(text, at, stop, decimal) if 1 <= run <= 3 else 0
        if not size:
            break
        if text[first] == _ZERO or (groups and text[at] != mark):
            return BAD, 0, 0.0
        mark, at, groups, run, flags = text[at], at + size, groups + 1, 0, flags | ODD
    padded = digits > 1 and text[U(first)] == _ZERO
    if at == stop and digits:
        if mark in (_POINT, _COMMA):
            flags |= GROUPED | (EITHER if groups == 1 else 0)
        flags |= CODE | ODD if padded or (text[U(start)] == _PLUS and digits > 6) else 0
        if digits > 19 or mantissa > U((1 << 63) - 1) + U(sign < 0):
            return flags | FRACTION | CODE | ODD | HARD, 0, 0.0
        flags |= (LONG if mantissa > U(_EXACT) else 0) | (ODD if sign < 0 and not mantissa else 0)
        return flags | WHOLE | 1 << STYLE, sign * int(np.int64(mantissa)), sign * float(mantissa)
    decimals = exponent = 0
    if at < stop and text[U(at)] == decimal:
        at += 1
        while is_digit(text, at, stop):
            mantissa, at = mantissa * U(10) + U(text[U(at)] - _ZERO), at + 1
            decimals += 1
        if decimals and text[U(at - 1)] == _ZERO:
            flags |= POINT_ZERO if decimals == 1 else ZERO_END
        if decimals == 3 and 1 <= digits <= 3 and at == stop and text[U(first)] != _ZERO:
            flags |= EITHER
        if not decimals and decimal == _COMMA:
            return BAD, 0, 0.0
    if not digits + decimals:
        return _word(text, start, first, stop, sign)
    if at + 1 < stop and text[U(at)] | 32 == _E:
        negative, flags = text[at + 1] == _MINUS, flags | ODD
        at += 1 + (negative or text[at + 1] == _PLUS)
        if not is_digit(text, at, stop):
            return BAD, 0, 0.0
        while is_digit(text, at, stop):
            exponent, at = min(exponent * 10 + (text[at] - _ZERO), 1 << 20), at + 1
        exponent = -exponent if negative else exponent
        flags |= CODE if abs(exponent) > 400 else 0  # a hash, such as 12e45678
    if at < stop:
        return BAD, 0, 0.0
    flags |= FRACTION | 1 << STYLE + min(decimals, 16) | (CODE | ODD if padded else 0)
    if not digits or not decimals or digits + decimals > 15 or (sign < 0 and not mantissa):
        flags |= ODD
    power = exponent - decimals
    if digits + decimals > 19 or mantissa > U(_EXACT) or abs(power) >= len(_POWERS):
        return flags | HARD, 0, 0.0
    # Both operands are exact, so the one rounding is correct.
    value = float(mantissa) * _POWERS[power] if power > 0 else float(mantissa) / _POWERS[-power]
    return flags, 0, sign * value


@kernel
def read_numbers(
    text: Bytes,
    starts: Int32s,
    ends: Int32s,
    width: int,
    quote: int,
    decimal: int,
    flags: OutInt64s,
    wholes: OutInt64s,
    floats: OutDoubles,
) -> int:
    """Parse a column of numbers into `wholes`, `floats` and `flags`; return the flags' union."""
    together = 0
    for row in range(len(flags)):
        start, stop = bare(text, int(starts[U(row * width)]), int(ends[U(row * width)]), quote)
        found, whole, value = (
            _number(text, start, stop, decimal) if start < stop else (EMPTY, 0, 0.0)
        )
        flags[row], wholes[row], floats[row] = found, whole, value
        together |= found
    return together


@kernel
def plain_numbers(
    text: Bytes,
    starts: Int32s,
    ends: Int32s,
    quote: int,
    decimal: int,
    out: OutBytes,
    offsets: OutInt64s,
) -> None:
    """Rewrite numbers with a decimal point, an ASCII minus and no separators."""
    used = offsets[0] = 0
    for row in range(len(starts)):
        start, stop = bare(text, int(starts[row]), int(ends[row]), quote)
        size = _sign_size(text, start, stop) if start < stop else 0
        if size:
            out[used] = _MINUS
            used, start = used + (text[start] != _PLUS), start + size
        for at in range(start, stop):
            byte = text[at]
            out[used] = _POINT if byte == decimal else byte
            used += byte == decimal or byte in (_PLUS, _MINUS) or _ZERO <= byte < 128
        offsets[row + 1] = used
