"""The functions on dates and timestamps that take more than one of Arrow's."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from mrframe.operators.evaluation.comparisons import is_time
from mrframe.operators.evaluation.values import truth, type_of

_WITHIN_A_DAY = "hour", "minute", "second", "millisecond", "microsecond"
_FRACTION = r"(:\d\d)[.,](?P<digits>\d{1,6})"


def truncate(time: pa.Array, *, unit: str) -> pa.Array:
    """Arrow's own refuses the hour that a zone's clocks repeat, and the midnight that some skip."""
    if not (zone := getattr(_require_time(time).type, "tz", None)):
        return pc.floor_temporal(time, unit=unit)
    local = pc.local_timestamp(time)
    start = pc.floor_temporal(local, unit=unit)
    if unit in _WITHIN_A_DAY:
        return pc.subtract_checked(time, pc.subtract(local, start))
    return pc.assume_timezone(start, zone, ambiguous="earliest", nonexistent="latest")


def date(time: pa.Array) -> pa.Array:
    return _require_time(time).cast(pa.date32())


def to_datetime(text: pa.Array, *, format: str, strict: bool) -> pa.Array:
    """Arrow's `strptime` has no `%f`, so the fraction of a second is read apart."""
    whole_format, fractions = re.subn("(?<=:%S)[.,]%f", "", format)
    whole = pc.replace_substring_regex(text, _FRACTION, r"\1") if fractions else text
    time = pc.strptime(whole, whole_format, "us", error_is_null=True)
    if fractions:
        digits = pc.extract_regex(text, _FRACTION.replace("(", "(?:", 1))
        ticks = pc.utf8_rpad(pc.struct_field(digits, "digits"), 6, "0").cast(pa.int64())
        time = pc.add_checked(time, ticks.cast(pa.duration("us")))
    if strict and (truth(time.is_null(), len(time)) & truth(text.is_valid(), len(text))).any():
        raise pa.ArrowInvalid(f"it is not a time in the format {format!r}")
    return time


def _require_time(time: pa.Array) -> pa.Array:
    if not is_time(time.type):
        raise pa.ArrowTypeError(f"it takes a date or a timestamp, not {type_of(time)}")
    return time
