"""`sort`, `limit`, `union` and `distinct`, against DuckDB and Python."""

import datetime as dt
import math
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from mrframe.kernels import columns
from tests.support import frame_of, rows

pytestmark = pytest.mark.usefixtures("in_process")

VALUES = {
    pa.int64(): [None, -(2**63), 0, 1, 2**63 - 1],
    pa.uint64(): [None, 0, 2**63, 2**64 - 1],
    pa.float64(): [None, -math.inf, -1.5, -0.0, 0.0, 5e-324, math.inf, math.nan, -math.nan],
    pa.float32(): [None, -1.5, 2.0, math.nan],
    pa.string(): [None, "", "a", "ab", "B", "é"],
    pa.bool_(): [None, False, True],
    pa.decimal64(9, 2): [None, Decimal("-1.5"), Decimal("0.01")],
    pa.timestamp("us"): [None, dt.datetime(1960, 1, 1), dt.datetime(2024, 1, 1)],
}


@st.composite
def tables(draw):
    count = draw(st.integers(0, 40))
    types = draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=3))
    cells = [st.lists(st.sampled_from(VALUES[t]), min_size=count, max_size=count) for t in types]
    return pa.table({f"k{n}": pa.array(draw(cells[n]), t) for n, t in enumerate(types)})


@given(tables(), st.data(), st.integers(1, 4), st.sampled_from([None, 2, 3, 7]), st.integers(0, 45))
def test_sorts_as_duckdb_does_and_is_stable(table, data, parts, partitions, first):
    keys = table.column_names
    descending = [data.draw(st.booleans()) for _ in keys]
    table = table.append_column("row", pa.array(range(len(table)), pa.int64()))
    by = ", ".join(f"{k} {'desc' * d} nulls last" for k, d in zip(keys, descending, strict=True))
    expected = [
        row for (row,) in duckdb.sql(f'select row from "table" order by {by}, row').fetchall()
    ]
    frame = mr.from_arrow(table, partitions=parts).with_options(partitions=partitions)
    ordered = frame.sort(keys, descending)
    assert (result := ordered.to_arrow())["row"].to_pylist() == expected
    assert result.schema == table.schema
    assert ordered.limit(first).to_arrow()["row"].to_pylist() == expected[:first]
    assert ordered.select("row").limit(first).records("row").collect() == expected[:first]


@given(tables(), st.integers(1, 4), st.booleans())
def test_distinct_agrees_with_duckdb(table, parts, hidden):
    frame = mr.from_arrow(table, partitions=parts).with_options(partitions=2)
    frame = frame.map_batches(lambda t: t) if hidden else frame
    expected = duckdb.sql('select distinct * from "table"').fetchall()
    assert sorted(repr(row).replace("-0.0", "0.0") for row in expected) == sorted(
        map(repr, rows(frame.distinct()))
    )


def test_ranges_are_even_whatever_the_skew():
    keys = np.where(np.arange(80_000) % 10, 5, np.arange(80_000))
    frame = mr.from_arrow({"k": keys}, partitions=3).with_options(partitions=8).sort("k")
    sizes = frame.records("k").map_partitions(lambda part: [sum(1 for _ in part)]).collect()
    assert len(sizes) == 8 and max(sizes) < 12_500
    assert frame.to_arrow()["k"].to_pylist() == sorted(keys)


def test_the_first_rows_of_a_long_sort_need_no_shuffle():
    values = np.random.default_rng(0).permutation(700_000)
    best = mr.from_numpy(values, partitions=2).sort("value", descending=True).limit(3)
    assert best.records("value").collect() == [699_999, 699_998, 699_997]
    assert mr.last_report().records_shuffled == 0


def test_text_beyond_what_one_array_holds(monkeypatch):
    monkeypatch.setattr(columns, "MAX_OFFSET", 1000)
    words = [f"{n * 7 % 100:03}" * 10 for n in range(100)]
    frame = mr.from_arrow({"w": words, "k": [0] * 100}, partitions=5)
    for result in (
        frame.sort("w"),
        frame.map_groups("k", lambda group: group, order_by="w"),
        frame.join(frame.select("w"), "w", "outer").sort("w"),
    ):
        table = result.to_arrow()
        assert table["w"].type == pa.string() and table["w"].to_pylist() == sorted(words)


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers()), max_size=40),
    st.booleans(),
    st.sampled_from([None, 2, 5]),
    st.integers(0, 45),
)
def test_records_sort_as_python_does(items, descending, partitions, first):
    records = mr.from_items(items, partitions=3)
    for key in None, lambda item: item[0]:
        ordered = records.sort(key, descending, partitions=partitions)
        assert ordered.collect() == (expected := sorted(items, key=key, reverse=descending))
        assert ordered.limit(first).collect() == expected[:first]
    assert records.limit(first).collect() == items[:first]
    assert records.union(records.limit(2)).collect() == items + items[:2]
    assert sorted(records.distinct().collect()) == sorted(set(items))


def test_limit_reads_little_and_sees_later_types(tmp_path):
    seen = []
    numbers = mr.from_items(range(100_000), partitions=100).map(lambda n: seen.append(n) or n)
    assert numbers.filter(lambda n: n % 2).limit(600).collect() == list(range(1, 1200, 2))
    assert len(seen) <= 4000
    (tmp_path / "t.csv").write_text("k\n" + "7\n" * 400_000 + "007\n")
    first = mr.read_csv(tmp_path, partitions=3).limit(400_001).to_arrow()["k"]
    assert (first[0].as_py(), first[-1].as_py(), len(first)) == ("7", "007", 400_001)
    (tmp_path / "t.txt").write_text("a b\nc d\ne f\n")
    assert mr.read_text(tmp_path / "t.txt").limit(2).words().reduce(n=mr.Count()) == {"n": 4}


def test_union_matches_names_and_widens_types():
    first, second = {"k": ["a"], "x": [1]}, {"x": [2.5], "k": ["b"]}
    for make in mr.from_arrow, frame_of:
        both = make(first).union(make(second), make(first)).with_columns(half=mr.col("x") / 2)
        assert both.to_arrow().to_pydict() == {
            "k": ["a", "b", "a"],
            "x": [1.0, 2.5, 1.0],
            "half": [0.5, 1.25, 0.5],
        }
        assert rows(both.reduce_by_key("k", n=mr.Count())) == [("a", 2), ("b", 1)]
        with pytest.raises(mr.UsageError, match=r"the same columns, not \(k, x\) and \(k\)"):
            make(first).union(make({"k": ["b"]})).to_arrow()
        with pytest.raises(mr.UsageError, match="column 'k' holds both string and int64"):
            make(first).union(make({"k": [1], "x": [1]})).to_arrow()


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda frame: frame.sort("v"), "cannot sort by 'v', which holds list"),
        (lambda frame: frame.sort("k", [True, False]), "one for each key"),
        (lambda frame: frame.sort("k", "v"), "descending must be True, False"),
        (lambda frame: frame.limit(-1), "limit takes a number of rows"),
        (lambda frame: frame.distinct(), "cannot be a key"),
        (lambda frame: mr.from_items([1, "a"]).sort().collect(), "must have an order"),
        (lambda frame: mr.from_items([1, math.nan]).sort().collect(), "cannot sort by NaN"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(mr.UsageError, match=message):
        attempt(mr.from_arrow({"k": [1], "v": [[1]]}))
