"""Equal keys meet, and only those."""

import datetime as dt
import enum
import operator
import uuid
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mrframe as mr
from mrframe.kernels import record_keys
from tests.support import frame_of, python, rows, script

pytestmark = pytest.mark.usefixtures("in_process")

NAN = float("nan")


def counts(*parts, partitions=3):
    frame = frame_of(*({"k": part} for part in parts)).with_options(partitions=partitions)
    return {repr(key): n for key, n in rows(frame.reduce_by_key("k", n=mr.Count()))}


def record_counts(keys):
    """With each key in a partition of its own, and with all in one, which must agree."""
    apart, together = (
        mr.from_items([(key, 1) for key in keys], partitions=n)
        .reduce_by_key(operator.add, partitions=5)
        .collect()
        for n in (len(keys), 1)
    )
    assert repr(apart) == repr(together)
    return apart


def test_null_is_a_key_of_its_own():
    assert counts(["a", None], ["", None, "None"]) == {"'a'": 1, "None": 2, "''": 1, "'None'": 1}


def test_every_nan_is_one_key():
    assert counts([NAN, 5.0], [-NAN, None]) == {"nan": 2, "5.0": 1, "None": 1}
    frame = frame_of({"a": [NAN, 5.0], "b": ["x", "x"]}, {"a": [-NAN, None], "b": ["x", "x"]})
    result = rows(frame.reduce_by_key(["a", "b"], n=mr.Count()))
    assert repr(result) == "[(5.0, 'x', 1), (None, 'x', 1), (nan, 'x', 2)]"


def test_the_zeros_are_one_key():
    frame = frame_of({"k": [-0.0], "v": [1]}, {"k": [0.0], "v": [2]})
    assert repr(rows(frame.reduce_by_key("k", s=mr.Sum("v")))) == "[(0.0, 3)]"
    assert repr(record_counts([-0.0, 0.0])) == "[(0.0, 2)]"


def test_integers_meet_across_widths_and_stay_exact():
    assert counts(pa.array([7], pa.int32()), pa.array([7, None], pa.int64())) == {"7": 2, "None": 1}
    assert len(counts([2**53, 2**53 + 1, None])) == 3
    assert counts([None], [1], [1.0, 2.5]) == {"None": 1, "1.0": 2, "2.5": 1}


@pytest.mark.parametrize("parts", [([1], ["1"]), ([2**53 + 1], [0.5])])
def test_types_that_cannot_be_settled_are_refused(parts):
    with pytest.raises(mr.UsageError, match="column 'k' holds both"):
        counts(*parts)


def test_dictionaries_meet_by_value():
    first, second = (pa.array(words).dictionary_encode() for words in (["p", "q"], ["q", "p"]))
    assert counts(first, second, ["p"]) == {"'p'": 3, "'q'": 2}
    chunked = mr.from_arrow(pa.table({"k": pa.chunked_array([first, second])}))
    assert rows(chunked.reduce_by_key("k", n=mr.Count())) == [("p", 2), ("q", 2)]


def test_composite_keys_do_not_run_together():
    frame = mr.from_arrow({"a": ["ab", "a"], "b": ["c", "bc"]})
    assert rows(frame.reduce_by_key(["a", "b"])) == [("a", "bc"), ("ab", "c")]
    assert len(record_counts([("ab", "c"), ("a", "bc"), (("a",), "bc"), ("a", ("bc",))])) == 4


@pytest.mark.parametrize("partitions", [1, 2, 7, 300])
def test_no_key_is_lost_or_split_among_reducers(partitions):
    result = counts(range(10_000), range(10_000), partitions=partitions)
    assert result == dict.fromkeys(map(repr, range(10_000)), 2)


def test_patterned_keys_spread_over_reducers():
    keys = range(0, 8000, 8)
    frame = mr.from_arrow({"k": keys}).with_options(partitions=8).reduce_by_key("k").records()
    pairs = mr.from_items((key, 1) for key in keys).group_by_key(partitions=8)
    for records in frame, pairs:
        sizes = records.map_partitions(lambda part: [len(list(part))]).collect()
        assert len(sizes) == 8 and max(sizes) <= 250


def test_a_list_column_cannot_be_a_key():
    with pytest.raises(mr.UsageError, match=r"'k' holds list<item: int64>, which cannot be a key"):
        mr.from_arrow({"k": [[1]]}).reduce_by_key("k")


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Level(enum.IntEnum):
    LOW = 1


@dataclass(frozen=True)
class Point:
    x: float


NOON = dt.datetime(2024, 1, 1, 12)
PLUS_ONE = dt.timezone(dt.timedelta(hours=1))
EQUAL_KEYS = [
    [1, 1.0, True, np.int32(1), Decimal("1.00"), Fraction(1), Level.LOW, np.True_],
    [0.5, Decimal("0.5"), np.float32(0.5)],
    [2**53 + 1],
    [2**53, 2.0**53],
    [NAN, float("-nan"), np.float32("nan"), Decimal("NaN")],
    [float("inf"), Decimal("Infinity")],
    [float("-inf")],
    [(float("nan"), 1), (float("nan"), 1.0)],
    ["1", np.str_("1")],
    [b"1"],
    [None],
    [()],
    [NOON, pd.Timestamp(NOON), np.datetime64(NOON, "ns")],
    [pd.Timestamp(NOON) + pd.Timedelta(1)],
    [NOON.replace(tzinfo=dt.UTC), NOON.replace(hour=13, tzinfo=PLUS_ONE)],
    [NOON.date()],
    [NOON.time()],
    [dt.timedelta(days=1), dt.timedelta(hours=24)],
    [uuid.UUID(int=1), uuid.UUID(int=1)],
    [Colour.RED, Colour.RED],
    [Colour.BLUE],
    [Point(1), Point(1.0)],
    [Point(float("nan")), Point(float("nan"))],
    [frozenset([1, "a"]), frozenset(["a", 1.0])],
]


def test_records_keys_are_grouped_by_equality():
    result = record_counts([key for group in EQUAL_KEYS for key in group])
    assert Counter(map(repr, result)) == Counter(repr((g[0], len(g))) for g in EQUAL_KEYS)


@dataclass
class Mutable:
    x: int


@pytest.mark.parametrize(
    ("key", "name"),
    [([1], "list"), ((1, {}), "dict"), (object(), "object"), (Mutable(1), "Mutable")],
)
def test_any_other_key_is_an_error_that_names_its_type(key, name):
    with pytest.raises(mr.UsageError, match=f"a key cannot be a {name};"):
        record_counts([key])


def test_records_keys_go_to_the_same_reducer_in_every_process(tmp_path):
    keys = "['x', b'x', None, ('x', None), frozenset('abc')]"
    source = f"""
        from mrframe.kernels.record_keys import encode, partition_of
        print([partition_of(encode(key), 1000) for key in {keys}])
    """
    here = [record_keys.partition_of(record_keys.encode(key), 1000) for key in eval(keys)]
    assert len(set(here)) == 5
    for seed in "12":
        assert python(script(tmp_path, source), env={"PYTHONHASHSEED": seed}).stdout == f"{here}\n"
