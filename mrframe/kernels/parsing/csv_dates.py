"""Parse CSV fields as dates, with or without a time of day, and flag how each was written.

The forms are 2024-01-31, 31/01/2024 or 1/31/2024, each with any of `-/.`; 31 Jan 2024,
31-Jan-2024 and January 31, 2024. A year has four digits, since a century would be a guess. Any
other form takes a format, with the directives of `strptime`.
"""

import numpy as np

from mrframe.kernels.bytes import U, signed
from mrframe.kernels.compiling.jit import Bytes, Int32s, OutInt64s, helper, kernel
from mrframe.kernels.parsing.csv_fields import bare
from mrframe.kernels.parsing.csv_numbers import (
    BAD,
    EITHER,
    EMPTY,
    MISSING,
    is_digit,
    is_missing,
    lower_word,
    packed,
)

LOCAL = 1 << 14  # a date, or a time with no zone
CLOCK = 1 << 15
ZONED = 1 << 16

DAY_MICROSECONDS = 86_400_000_000
DIRECTIVES = "YymbBdaAHIpMSfz%"  # that a format may have, each after a %

_NAMES = "january february march april may june july august september october november december"
_MONTHS = np.array([list(name.ljust(10).encode()) for name in _NAMES.split()], np.uint8)
_DAYS_BEFORE = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_DAYS_TO_1970 = 719_162
_AM, _PM, _Z, _UTC = packed("am", "pm", "z", "utc").tolist()
_DASH, _SLASH, _POINT, _SPACE, _COMMA, _COLON, _PLUS, _T, _PERCENT = b"-/. ,:+T%"
_NO_ZONE = 1 << 20


@helper
def _byte(text: Bytes, at: int, stop: int) -> int:
    return int(np.int64(text[U(at)])) if at < stop else -1


@helper
def _digits(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """A value of up to 9 digits, and their count."""
    value = count = 0
    while count < 9 and is_digit(text, at + count, stop):
        value, count = value * 10 + _byte(text, at + count, stop) - 48, count + 1
    return value, count


@helper
def _month(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """The month whose name starts with three or more letters here, or 0; and their count."""
    for month in range(12):
        count = 0
        while count < 9 and 97 <= _byte(text, at + count, stop) | 32 == _MONTHS[month, count]:
            count += 1
        if count >= 3:
            return month + 1, count
    return 0, 0


@helper
def _date(text: Bytes, at: int, stop: int, day_first: bool) -> tuple[int, int, int, int, int]:
    """The flags, year, month and day, and where the date ends."""
    a, a_size = _digits(text, at, stop)
    if not a_size:
        month, size = _month(text, at, stop)
        day, day_size = _digits(text, at + size + 1, stop)
        spaced, at = _byte(text, at + size, stop) == _SPACE, at + size + 1 + day_size
        at += _byte(text, at, stop) == _COMMA
        year, size = _digits(text, at + 1, stop)
        fits = spaced and day_size <= 2 and _byte(text, at, stop) == _SPACE and size == 4
        return 0 if fits else BAD, year, month, day, at + 1 + size
    mark, at = _byte(text, at + a_size, stop), at + a_size + 1
    b, b_size = _digits(text, at, stop)
    named = not b_size
    if named:
        b, b_size = _month(text, at, stop)
    c, c_size = _digits(text, at + b_size + 1, stop)
    marked = mark in (_DASH, _SLASH, _POINT) or (named and mark == _SPACE)
    fits = marked and _byte(text, at + b_size, stop) == mark and (named or b_size <= 2)
    at += b_size + 1 + c_size
    if fits and a_size == 4 and c_size <= 2:
        return 0, a, b, c, at
    if not (fits and a_size <= 2 and c_size == 4):
        return BAD, 0, 0, 0, at
    flags = EITHER if not named and a != b and max(a, b) <= 12 else 0
    return (flags, c, b, a, at) if named or day_first else (flags, c, a, b, at)


@helper
def _zone(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """The minutes east of UTC, and where the zone ends; or -1 for that, if there is none here."""
    if _byte(text, at, stop) | 32 == _Z:
        return 0, at + 1
    if at + 3 <= stop and lower_word(text, at, at + 3) == _UTC:
        return 0, at + 3
    hours, size = _digits(text, at + 1, stop)
    minutes, end = 0, at + 1 + size
    if size == 4:
        hours, minutes = hours // 100, hours % 100
    elif _byte(text, end, stop) == _COLON and _digits(text, end + 1, stop)[1] == 2:
        minutes, end = _digits(text, end + 1, stop)[0], end + 3
    sign = _byte(text, at, stop)
    fits = sign in (_PLUS, _DASH) and size in (2, 4) and hours < 24 and minutes < 60
    return (hours * 60 + minutes) * (1 if sign == _PLUS else -1), end if fits else -1


@helper
def _time(text: Bytes, at: int, stop: int) -> tuple[int, int]:
    """The flags, and the microseconds from the date's midnight: in UTC, if there is a zone."""
    hour, size = _digits(text, at, stop)
    minute, minute_size = _digits(text, at + size + 1, stop)
    fits = 1 <= size <= 2 and _byte(text, at + size, stop) == _COLON and minute_size == 2
    at, second, nanoseconds = at + size + 3, 0, 0
    if _byte(text, at, stop) == _COLON:
        second, size = _digits(text, at + 1, stop)
        fits, at = fits and size == 2, at + 3
        if _byte(text, at, stop) == _POINT:
            nanoseconds, size = _digits(text, at + 1, stop)
            fits, at, nanoseconds = fits and size > 0, at + 1 + size, nanoseconds * 10 ** (9 - size)
    flags, east = CLOCK | LOCAL, 0
    if fits and at < stop:
        at += at + 1 < stop and text[at] == _SPACE
        word = lower_word(text, at, min(stop, at + 9))
        if word in (_AM, _PM):
            fits, hour = 1 <= hour <= 12, hour % 12 + 12 * (word == _PM)
        else:
            east, end = _zone(text, at, stop)
            fits, flags = end == stop, CLOCK | ZONED
    if not fits or hour > 23 or minute > 59 or second > 59 or nanoseconds % 1000:
        return BAD, 0
    return flags, ((hour * 60 + minute - east) * 60 + second) * 1_000_000 + nanoseconds // 1000


@helper
def _days(year: int, month: int, day: int) -> tuple[bool, int]:
    """Whether there is such a date, and its days since 1970."""
    if not year or not 1 <= month <= 12:
        return False, 0
    leap, past = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0), year - 1
    days = past * 365 + past // 4 - past // 100 + past // 400 - _DAYS_TO_1970
    days += _DAYS_BEFORE[month - 1] + (leap and month > 2) + day - 1
    return 1 <= day <= _DAYS_BEFORE[month] - _DAYS_BEFORE[month - 1] + (leap and month == 2), days


@helper
def _moment(text: Bytes, start: int, stop: int, day_first: bool) -> tuple[int, int]:
    flags, year, month, day, at = _date(text, start, stop, day_first)
    exists, days = _days(year, month, day)
    if flags & BAD or not exists:
        return MISSING if is_missing(text, start, stop) else BAD, 0
    if at == stop:
        return flags | LOCAL, days * DAY_MICROSECONDS
    clock, time = _time(text, at + 1, stop) if text[at] in (_T, _SPACE) else (BAD, 0)
    return BAD if clock == BAD else flags | clock, days * DAY_MICROSECONDS + time


@kernel
def read_dates(
    text: Bytes,
    starts: Int32s,
    ends: Int32s,
    width: int,
    quote: int,
    day_first: bool,
    flags: OutInt64s,
    microseconds: OutInt64s,
) -> int:
    """Parse a column of dates into `microseconds` and `flags`; return the union of the flags."""
    together = 0
    for row in range(len(flags)):
        start, stop = bare(text, int(starts[U(row * width)]), int(ends[U(row * width)]), quote)
        found, moment = _moment(text, start, stop, day_first) if start < stop else (EMPTY, 0)
        flags[row], microseconds[row] = found, moment
        together |= found
    return together


@helper
def _directive(text: Bytes, at: int, stop: int, letter: int) -> tuple[int, int]:
    """Parse one `strptime` directive: its value, and where it ends or -1 if it does not match."""
    if letter == _Z:
        return _zone(text, at, stop)
    if letter | 32 == ord("b"):
        value, size = _month(text, at, stop)
    elif letter | 32 == ord("a"):  # a weekday, which says nothing more
        value = size = 0
        while ord("a") <= _byte(text, at + size, stop) | 32 <= _Z:
            size += 1
    elif letter == ord("p"):
        word = lower_word(text, at, at + 2) if at + 2 <= stop else 0
        value, size = int(word == _PM), 2 * (word in (_AM, _PM))
    else:
        most = 4 if letter == ord("Y") else 9 if letter == ord("f") else 2
        value, size = _digits(text, at, min(stop, at + most))
        value *= 10 ** (9 - size) if letter == ord("f") else 1
        size *= size == most or letter | 32 != ord("y")
    return value, at + size if size else -1


@helper
def _formatted(text: Bytes, at: int, stop: int, form: Bytes, found: OutInt64s) -> tuple[int, int]:
    """Parse one field by a format. `found` receives each directive's value, by its letter."""
    place = 0
    while place < len(form) and at >= 0:
        if form[place] == _PERCENT and form[place + 1] != _PERCENT:
            found[form[place + 1]], at = _directive(text, at, stop, signed(form[place + 1]))
        else:
            at = at + 1 if _byte(text, at, stop) == form[place] else -1
            while form[place] == _SPACE and at >= 0 and _byte(text, at, stop) == _SPACE:
                at += 1
        place += 1 + (form[place] == _PERCENT)
    short, clock = found[ord("y")], found[ord("I")]
    year = found[ord("Y")] if short < 0 else short + (2000 if short < 69 else 1900)
    month = max(found[ord("m")], found[ord("b")], found[ord("B")])
    exists, days = _days(year, month, found[ord("d")] if found[ord("d")] >= 0 else 1)
    hour = found[ord("H")] if clock < 0 else clock % 12 + 12 * found[ord("p")]
    minute, second, nanoseconds = found[ord("M")], found[ord("S")], max(found[ord("f")], 0)
    in_range = hour < 24 and clock != 0 and clock <= 12 and max(minute, second) < 60
    if at != stop or not exists or not in_range or nanoseconds % 1000:
        return BAD, 0
    zoned = found[_Z] != _NO_ZONE
    minutes = max(hour, 0) * 60 + max(minute, 0) - (found[_Z] if zoned else 0)
    time = (minutes * 60 + max(second, 0)) * 1_000_000 + nanoseconds // 1000
    flags = CLOCK | ZONED if zoned else CLOCK | LOCAL if hour >= 0 else LOCAL
    return flags, days * DAY_MICROSECONDS + time


@kernel
def read_formatted(
    text: Bytes,
    starts: Int32s,
    ends: Int32s,
    width: int,
    quote: int,
    form: Bytes,
    found: OutInt64s,
    flags: OutInt64s,
    microseconds: OutInt64s,
) -> int:
    """As `read_dates`, by a format of `DIRECTIVES`. `found` is scratch, of 128 numbers."""
    for letter in range(len(found)):
        found[letter] = _NO_ZONE if letter == _Z else -1
    together = 0
    for row in range(len(flags)):
        start, stop = bare(text, int(starts[U(row * width)]), int(ends[U(row * width)]), quote)
        kind, moment = _formatted(text, start, stop, form, found) if start < stop else (EMPTY, 0)
        flags[row] = MISSING if kind == BAD and is_missing(text, start, stop) else kind
        microseconds[row] = moment
        together |= flags[row]
    return together
