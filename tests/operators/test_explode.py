"""`explode`, against DuckDB's `unnest`."""

import duckdb
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from mrframe.operators import take
from tests.support import frame_of, rows

pytestmark = pytest.mark.usefixtures("in_process")

connection = duckdb.connect(config={"threads": 1})

LISTS = st.lists(st.none() | st.lists(st.sampled_from([None, "", "a", "é" * 20]), max_size=4))
KINDS = st.sampled_from([pa.list_, pa.large_list, pa.list_view, pa.large_list_view])


@given(LISTS, KINDS, st.integers(0, 3), st.integers(1, 3))
def test_agrees_with_duckdb(lists, kind, start, partitions):
    def table(kind):
        numbers = pa.array(range(len(lists)), pa.int64())
        labels = pa.array([str(n % 3) for n in range(len(lists))], pa.string()).dictionary_encode()
        return pa.table({"n": numbers, "xs": pa.array(lists, kind(pa.string())), "s": labels})

    connection.register("t", table(pa.list_)[start:])
    expected = connection.sql("select n, unnest(xs), s from t").fetchall()
    frame = mr.from_arrow(table(kind)[start:], partitions=partitions).explode("xs")
    assert frame.schema == frame.to_arrow().schema
    assert frame.records().map(lambda row: tuple(row.values())).collect() == expected
    assert frame.count() == len(expected)


@pytest.mark.parametrize(
    ("lists", "items"),
    [
        (pa.array([[1, 2], None, [3, None]], pa.list_(pa.int8(), 2)), [1, 2, 3, None]),
        (pa.array([[[1], []], [None]]), [[1], [], None]),
        (pa.array([[{"a": 1}], []]), [{"a": 1}]),
        (pa.array([["p"], ["q"]], pa.list_(pa.dictionary(pa.int8(), pa.string()))), ["p", "q"]),
        (pa.array([["p"]], pa.list_(pa.string_view())), ["p"]),
        (pa.DictionaryArray.from_arrays([1, None, 1], [[7], [8, 9]]), [8, 9, 8, 9]),
        (pa.ListArray.from_arrays([0, 2, 3], [1, 2, 3], mask=pa.array([True, False])), [3]),
        (pa.array([[], []]), []),
        (pa.nulls(2), []),
    ],
)
def test_lists_of_every_kind(lists, items):
    frame = mr.from_arrow({"xs": lists}).explode("xs")
    assert frame.to_arrow()["xs"].to_pylist() == items
    assert frame.schema == frame.to_arrow().schema


def test_long_lists_come_in_several_batches(monkeypatch):
    monkeypatch.setattr(take, "BATCH_ROWS", 4)
    frame = mr.from_arrow({"k": ["a", "b"], "xs": [[*range(9)], [0, 1]]}).explode("xs")
    assert frame.to_arrow().to_pydict() == {"k": [*"a" * 9, *"bb"], "xs": [*range(9), 0, 1]}
    assert frame.map_batches(lambda t: {"n": [len(t)]}).records("n").collect() == [4, 4, 3]


def test_unused_columns_are_not_read_and_keys_stay_in_place():
    frame = mr.from_arrow({"k": [1, 2], "unused": [0, 0], "x": [0, 1], "xs": [[1], [2, 3]]})
    totals = frame.filter(mr.col("x") > 0).explode("xs").reduce_by_key("k", s=mr.Sum("xs"))
    assert rows(totals) == [(2, 5)]
    assert "columns: k, xs, x\n" in totals.explain() and "explode xs\n" in totals.explain()
    assert "in place" in frame.repartition(2, by="k").explode("xs").reduce_by_key("k").explain()


def test_types_that_a_function_hides():
    frame = frame_of({"xs": [None]}, {"xs": [[1, 2]]}, {"xs": [[0.5]]})
    assert frame.explode("xs").reduce(s=mr.Sum("xs")) == {"s": 3.5}


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("s", "explode needs lists, but column 's' holds string"),
        ("m", "explode needs lists, but column 'm' holds map"),
        ("y", "no column 'y'"),
        (["s"], "one column's name"),
    ],
)
def test_mistakes_are_named(column, message):
    frame = mr.from_arrow({"s": ["ab"], "m": pa.array([{1: 2}], pa.map_(pa.int8(), pa.int8()))})
    with pytest.raises(mr.UsageError, match=message):
        frame.explode(column)
    with pytest.raises(mr.UsageError, match=message):
        frame.map_batches(lambda t: t).explode(column).count()
