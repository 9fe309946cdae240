"""Format one Python value as text or strict JSON, and parse bytes and durations back."""

import dataclasses
import datetime as dt
import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np

_SCALARS = (type(None), int, float, str, bytes, Decimal, dt.date, dt.time, dt.timedelta)
_DECIMALS = {"s": 0, "ms": 3, "us": 6, "ns": 9}  # of a second
# As Python and pandas print one.
_DURATION = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d):([0-5]\d)(?:\.(\d{1,9}))?")
# Bytes that are not UTF-8 are written as escapes, and so is whatever would be misread.
_ESCAPED = rb"x([89a-f][0-9a-f]|5c|00)"
_MISREAD = re.compile(rb"\\(?=%b)|\0(?=\0)" % _ESCAPED)


def text_value(value: Any) -> str:
    if isinstance(value, bool | list | dict):
        return json_value(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, bytes):
        safe = _MISREAD.sub(lambda byte: b"\\x%02x" % ord(byte[0]), value)
        return safe.decode(errors="backslashreplace")
    return str(value)


def binary_from(text: str) -> bytes:
    return re.sub(rb"\\" + _ESCAPED, lambda code: bytes([int(code[1], 16)]), text.encode())


def duration_text(ticks: int, unit: str) -> str:
    """As Python prints a `timedelta`, but of any size, and with nanoseconds if it has any."""
    seconds, nanoseconds = divmod(ticks * 10 ** (9 - _DECIMALS[unit]), 10**9)
    days, seconds = divmod(seconds, 86_400)
    text = f"{days} day{'s' * (abs(days) != 1)}, " if days else ""
    text += f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return text + f".{nanoseconds:09}".removesuffix("000") if nanoseconds else text


def duration_from(text: str, unit: str) -> int:
    if (found := _DURATION.fullmatch(text.strip())) is None:
        raise ValueError(f"{text!r} is not a duration")
    days, hours, minutes, seconds = map(int, found.groups("0")[:4])
    seconds += 60 * (minutes + 60 * (hours + 24 * days))
    nanoseconds = seconds * 10**9 + int((found[5] or "").ljust(9, "0"))
    ticks, rest = divmod(nanoseconds, 10 ** (9 - _DECIMALS[unit]))
    if rest:
        raise ValueError(f"{text!r} is no whole number of {unit}")
    return int(ticks)


def json_value(value: Any) -> str:
    """Format a value as strict JSON. A decimal keeps every digit."""
    if isinstance(value, dict):
        fields = (f"{json_value(str(key))}: {json_value(item)}" for key, item in value.items())
        return "{" + ", ".join(fields) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(json_value, value)) + "]"
    if isinstance(value, Decimal):
        return str(value)
    plain = isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value))
    return json.dumps(value if plain else text_value(value), ensure_ascii=False)


def json_record(record: Any) -> str:
    """As `json_value`, for any of the user's objects. One that JSON has no form for is an error."""

    def plain(value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        value = value._asdict() if hasattr(value, "_asdict") else value
        value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return list(map(plain, value))
        if not isinstance(value, _SCALARS):
            raise TypeError(f"JSON cannot hold a {type(value).__name__}")
        return value

    return json_value(plain(record))
