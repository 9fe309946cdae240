"""Dates, times and durations as whole numbers of ticks, for means and quantiles."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}  # by Arrow's unit

_MICROSECOND = dt.timedelta(microseconds=1)
_EPOCH = dt.datetime(1970, 1, 1)


def is_time_type(type_: pa.DataType) -> bool:
    return bool(pa.types.is_temporal(type_) and not pa.types.is_interval(type_))


def finer(type_: pa.DataType) -> pa.DataType:
    """The type of a mean or quantile of this time type: it has at least microseconds."""
    unit = "ns" if getattr(type_, "unit", None) == "ns" else "us"
    if pa.types.is_duration(type_):
        return pa.duration(unit)
    if pa.types.is_time(type_):
        return pa.time64(unit)
    return pa.timestamp(unit, getattr(type_, "tz", None))


def is_time(value: Any) -> bool:
    return isinstance(value, dt.date | dt.time | dt.timedelta)


def origin_of(value: Any) -> Any:
    """What the value's ticks count from. Values with different origins have no mean."""
    if not is_time(value):
        raise TypeError(f"expected a date, a time or a duration, not {value!r}")
    if isinstance(value, dt.timedelta):
        return dt.timedelta(0)
    if isinstance(value, dt.time):
        return dt.time(tzinfo=value.tzinfo)
    return _EPOCH if getattr(value, "tzinfo", None) is None else _EPOCH.replace(tzinfo=dt.UTC)


def common_origin(origins: Iterable[Any]) -> Any:
    if len(distinct := set(origins)) > 1:
        raise TypeError("the times must be of one kind, all with a time zone or all without")
    return distinct.pop()


def ticks(value: Any) -> int:
    """A Python value's microseconds from its origin. An integer is a number of ticks already."""
    if isinstance(value, int):
        return value
    if isinstance(value, dt.time):
        value = dt.datetime.combine(_EPOCH, value, None)
    elif type(value) is dt.date:
        value = dt.datetime.combine(value, dt.time())
    return int((value - origin_of(value)) // _MICROSECOND)


def from_ticks(count: int, origin: Any) -> Any:
    if isinstance(origin, dt.time):
        return (_EPOCH + count * _MICROSECOND).time().replace(tzinfo=origin.tzinfo)
    return origin + count * _MICROSECOND


@dataclass(frozen=True)
class TimeSum:
    """A sum of Python dates, times or durations. Dividing it by a count gives their mean."""

    ticks: int
    origin: Any

    def __add__(self, other: Any) -> "TimeSum":
        if not isinstance(other, TimeSum):
            return self if type(other) is int and other == 0 else NotImplemented
        return TimeSum(self.ticks + other.ticks, common_origin([self.origin, other.origin]))

    __radd__ = __add__

    def __truediv__(self, count: int) -> Any:
        return from_ticks((2 * self.ticks + count) // (2 * count), self.origin)
