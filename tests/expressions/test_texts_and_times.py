"""`.str` and `.dt`, against Python's methods."""

import datetime as dt
import re
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from mrframe import c
from tests.support import computed

pytestmark = pytest.mark.usefixtures("in_process")

TEXTS = st.lists(st.none() | st.text("ab.* \t\x1c\u2003ÉéßİΣǅﬁ😀", max_size=8), max_size=12)
s, t = c.s.str, c.t.dt


@pytest.mark.parametrize(
    ("expression", "method"),
    [
        (s.contains(".*"), lambda x: ".*" in x),
        (s.contains("a.b", regex=True), lambda x: bool(re.search("a.b", x))),
        (s.starts_with("é"), lambda x: x.startswith("é")),
        (s.ends_with(""), lambda x: True),
        (s.lower(), str.lower),
        (s.upper(), str.upper),
        (s.len(), len),
        (s.slice(1, 3), lambda x: x[1:3]),
        (s.slice(-2), lambda x: x[-2:]),
        (s.slice(2, -1), lambda x: x[2:-1]),
        (s.split(), str.split),
        (s.split("."), lambda x: x.split(".")),
        (s.replace(".", r"\1"), lambda x: x.replace(".", r"\1")),
        (s.replace("(a+)", r"<\1>", regex=True), lambda x: re.sub("(a+)", r"<\1>", x)),
        (s.extract("[ab]+"), lambda x: (m := re.search("[ab]+", x)) and m[0]),
        (s.extract(r"(?:\(|[(.])(.)"), lambda x: (m := re.search(r"[(.](.)", x)) and m[1]),
        (s.extract("(a)(?P<n>.)", 2), lambda x: (m := re.search("a(.)", x)) and m[1]),
        (s.extract("(a)(?P<n>.)").field("n"), lambda x: (m := re.search("a(.)", x)) and m[1]),
    ],
    ids=lambda value: str(value) if isinstance(value, mr.Expr) else "",
)
@given(TEXTS, st.booleans())
def test_text_methods(expression, method, texts, as_dictionary):
    column = pa.array(texts * 3, pa.string())
    found = computed(expression, s=column.dictionary_encode() if as_dictionary else column)
    assert found == [None if text is None else method(text) for text in texts * 3]


@pytest.mark.parametrize(
    ("format", "good", "bad"),
    [
        ("%d/%m/%Y %H:%M", "29/02/2024 23:59", "30/02/2024 23:59"),
        ("%d/%b/%Y:%H:%M:%S %z", "10/Oct/2000:13:55:36 -0700", "10/Oct/2000:13:55:36"),
        ("%Y-%m-%d %H:%M:%S.%f", "2024-01-02 03:04:05.06", "2024-01-02 03:04:05"),
        ("%Y-%m-%d %H:%M:%S,%f%z", "2024-01-02 03:04:05,123456+0100", "2024-01-02"),
        (None, "2024-01-02T03:04:05.678", "2 January"),
    ],
)
def test_to_datetime(format, good, bad):
    expected = dt.datetime.strptime(good, format) if format else dt.datetime.fromisoformat(good)
    assert computed(s.to_datetime(format, strict=False), s=[good, bad, None]) == [
        expected,
        None,
        None,
    ]
    with pytest.raises(mr.UsageError, match=re.escape(f"s is {bad!r}")):
        computed(s.to_datetime(format), s=[good, None, bad])


@given(st.datetimes(dt.datetime(1800, 1, 1), dt.datetime(2400, 1, 1)))
def test_the_parts_of_a_time(time):
    midnight = time.replace(hour=0, minute=0, second=0, microsecond=0)
    expected = {
        "year": (t.year(), time.year),
        "month": (t.month(), time.month),
        "day": (t.day(), time.day),
        "hour": (t.hour(), time.hour),
        "minute": (t.minute(), time.minute),
        "second": (t.second(), time.second),
        "weekday": (t.weekday(), time.weekday()),
        "date": (t.date(), time.date()),
        "hours": (t.truncate("hour"), time.replace(minute=0, second=0, microsecond=0)),
        "weeks": (t.truncate("week"), midnight - dt.timedelta(time.weekday())),
        "months": (t.date().dt.truncate("month"), time.date().replace(day=1)),
    }
    found = mr.from_arrow({"t": [time]}).select(**{name: e for name, (e, _) in expected.items()})
    assert found.records().collect() == [{name: value for name, (_, value) in expected.items()}]


def test_a_zoned_time_goes_by_its_clock_even_in_the_hour_that_repeats():
    utc = [dt.datetime(2023, 10, 29, hour, 30, tzinfo=dt.UTC) for hour in (0, 1, 23)]
    times = pa.array(utc, pa.timestamp("us", "Europe/Amsterdam"))
    assert computed(t.hour(), t=times) == [2, 2, 0]
    assert [date.day for date in computed(t.date(), t=times)] == [29, 29, 30]
    hours = [time.astimezone(dt.UTC) for time in computed(t.truncate("hour"), t=times)]
    assert hours == [time.replace(minute=0) for time in utc]
    days = [dt.datetime(2023, 10, d, tzinfo=ZoneInfo("Europe/Amsterdam")) for d in (29, 29, 30)]
    assert computed(t.truncate("day"), t=times) == days


def test_dates_and_times_are_not_confused():
    day, later = dt.date(1970, 1, 2), dt.datetime(1970, 1, 2, 5)
    assert computed(c.t.isin([later]), t=[day]) == [False]
    assert computed(c.t.isin([day, later]), t=[later]) == [True]
    assert computed(c.t == np.datetime64(day), t=[day]) == [True]


def test_text_beside_a_date_is_read_as_one():
    days = [dt.date(2025, 3, 6), dt.date(2025, 3, 7)]
    assert computed(c.s >= days[1], s=list(map(str, days))) == [False, True]
    assert computed(c.s.isin(days[:1]), s=list(map(str, days))) == [True, False]
    assert computed(c.d >= "2025-03-07", d=days) == [False, True]
    with pytest.raises(mr.UsageError, match="s is 'soon'"):
        computed(c.s >= days[1], s=["soon"])
