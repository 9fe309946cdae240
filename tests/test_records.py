import operator
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")


def test_transforms_keep_order():
    records = mr.from_items(range(3000), partitions=3).filter(lambda n: n % 2).map(str)
    assert records.flat_map(list).collect() == list("".join(map(str, range(1, 3000, 2))))
    assert records.map_partitions(lambda part: [sum(1 for _ in part)]).collect() == [500] * 3


@given(
    st.lists(st.tuples(st.integers(0, 3), st.text("abc", max_size=2))),
    st.integers(1, 5),
    st.integers(1, 3),
)
def test_values_meet_in_input_order_under_any_split(pairs, mappers, reducers):
    expected = {}
    for key, value in pairs:
        expected.setdefault(key, []).append(value)
    records = mr.from_items(pairs, partitions=mappers)
    assert dict(records.group_by_key(partitions=reducers).collect()) == expected
    for operation in operator.add, mr.Monoid("", operator.add):
        joined = records.reduce_by_key(operation, partitions=reducers).collect()
        assert dict(joined) == {key: "".join(values) for key, values in expected.items()}
    whole = records.map(operator.itemgetter(1)).reduce(mr.Monoid("", operator.add))
    assert whole == "".join(value for _, value in pairs)


def test_order_is_kept_through_flushes():
    mr.init(workers=0, memory_limit="1MiB")
    pairs = [(n % 3000, n) for n in range(12_000)]
    result = mr.from_items(pairs, partitions=1).group_by_key(partitions=2).collect()
    assert dict(result) == {key: list(range(key, 12_000, 3000)) for key in range(3000)}
    assert mr.last_report().records_shuffled > 3000


def test_an_in_place_function_leaves_the_callers_values_alone():
    shared = [1]
    result = mr.from_items([("p", shared), ("q", shared), ("p", shared)]).reduce_by_key(
        operator.iadd
    )
    assert sorted(result.collect()) == [("p", [1, 1]), ("q", [1])]
    assert shared == [1]


def test_built_ins_over_python_values():
    values = mr.from_items([np.int64(2**62), None, np.int64(2**62), 2**62], partitions=2)
    assert values.reduce(mr.Sum()) == 3 * 2**62
    assert (values.reduce(mr.Count()), values.reduce(mr.Var())) == (4, 0)
    assert mr.from_items([{"x": 1}, {"x": None}, {"x": 4}]).reduce(mr.Mean("x")) == 2.5
    pairs = mr.from_items([("a", 0), ("b", 4), ("a", 1), ("b", None)], partitions=2)
    binned = {
        key: h.counts.tolist() for key, h in pairs.reduce_by_key(mr.Histogram(bins=2)).collect()
    }
    assert binned == {"a": [2, 0], "b": [0, 1]}


def test_reducing_nothing():
    assert mr.from_items([]).reduce(mr.Sum()) == 0
    assert mr.from_items([]).reduce_by_key(max).collect() == []
    with pytest.raises(mr.UsageError, match="no records"):
        mr.from_items([]).reduce(max)


def stop(*_):
    raise StopIteration


@pytest.mark.parametrize(
    "job",
    [
        lambda r: r.map(stop),
        lambda r: r.flat_map(stop),
        lambda r: r.filter(stop),
        lambda r: r.map_partitions(stop),
        lambda r: r.reduce_by_key(stop),
        lambda r: r.repartitioned.reduce_by_key(stop),
        lambda r: r.reduce_by_key(mr.Monoid(0, max, finalize=stop)),
        lambda r: r.to_frame().map_batches(stop).records(),
        lambda r: r.to_frame().reduce_by_key("key", r=mr.Monoid(0, stop).on("value")).records(),
        lambda r: (
            r.to_frame()
            .reduce_by_key("key", r=mr.Monoid(0, max, finalize=stop).on("value"))
            .records()
        ),
    ],
)
def test_stop_iteration_fails_the_job(job):
    records = mr.from_items([("k", 1), ("k", 2)], partitions=1)
    records.repartitioned = mr.from_items([("k", 1), ("k", 2)], partitions=2)
    with pytest.raises(mr.TaskError, match="StopIteration"):
        job(records).collect()


def test_an_error_names_the_function_and_the_record():
    with pytest.raises(
        mr.TaskError,
        match=r"ZeroDivisionError.* in <lambda> \(.*test_records.py:\d+\) on the record 3,",
    ) as caught:
        mr.from_items(range(9)).map(lambda n: 1 / (n - 3)).collect()
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_partition_function_cannot_swallow_an_earlier_error():
    def forgiving(part):
        try:
            return list(part)
        except Exception:
            return []

    with pytest.raises(mr.TaskError, match="ZeroDivisionError"):
        mr.from_items([0]).map(lambda n: 1 / n).map_partitions(forgiving).collect()


@pytest.mark.parametrize("record", ["ab", 1, (1, 2, 3), {"a": 1, "b": 2}])
def test_what_is_not_a_pair_is_refused(record):
    with pytest.raises(mr.UsageError, match=r"expected \(key, value\) pairs"):
        mr.from_items([("a", 1), record]).reduce_by_key(max).collect()


class Named(NamedTuple):
    a: int
    b: str


@dataclass
class Data:
    a: int
    b: str


@pytest.mark.parametrize(
    ("items", "names", "expected"),
    [
        ([{"a": 1}, {"b": "x", "a": 2.5}], (), {"a": [1.0, 2.5], "b": [None, "x"]}),
        ([Named(1, "x"), Data(2, "y")], (), {"a": [1, 2], "b": ["x", "y"]}),
        ([Named(1, "x"), Data(2, "y")], ("b",), {"b": ["x", "y"]}),
        ([("k", 1)], (), {"key": ["k"], "value": [1]}),
        ([(1, 2, 3)], ("a", "b", "c"), {"a": [1], "b": [2], "c": [3]}),
        ([1, None], (), {"value": [1, None]}),
        ([], ("a",), {"a": []}),
    ],
)
def test_to_frame(items, names, expected):
    assert mr.from_items(items, partitions=3).to_frame(*names).to_arrow().to_pydict() == expected


def test_frames_and_records_alternate():
    text = ["a b a", "c a"]
    words = mr.from_arrow({"line": text}).records("line").flat_map(str.split).to_frame("word")
    counts = words.reduce_by_key("word", n=mr.Count())
    assert rows(counts) == sorted(Counter(" ".join(text).split()).items())
    assert counts.records().map(lambda row: row["n"]).reduce(max) == 3


def test_columns_are_fields_of_dicts_or_objects():
    records = mr.from_items([Named(1, None), Data(None, "x"), {"a": 2, "b": "y"}], partitions=2)
    assert records.reduce(mr.compose(mr.Count(), mr.Sum("a"), mr.Concat("b"))) == (3, 3, "xy")


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: mr.from_items([{"price": 1}]).to_frame("prcie").to_arrow(), "no field 'prcie'"),
        (lambda: mr.from_items([(1, 2)]).to_frame("a", "a"), "same name twice"),
        (lambda: mr.from_items([("a", 5)]).reduce_by_key(mr.Count), "with its parentheses"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(mr.UsageError, match=message):
        misuse()
