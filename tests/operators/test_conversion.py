"""Rows as NumPy arrays and as DataFrames."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mrframe as mr
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")

TABLE = pa.table(
    {
        "id": [2**53 + 1, None, 3, 4],
        "huge": pa.array([2**64 - 1, None, 0, 1], pa.uint64()),
        "x": [0.5, 1.5, None, 2.5],
        "flag": [True, False, None, True],
        "s": ["a", None, "b", "a"],
        "coded": pa.array(["p", "q", None, "p"]).dictionary_encode(),
        "day": [dt.date(2024, 1, 1), None, None, dt.date(1, 1, 1)],
        "ids": [[2**53 + 1, None], [], None, [1]],
    }
)


@pytest.mark.parametrize("partitions", [1, 4])
@pytest.mark.parametrize("format", ["numpy", "pandas"])
@pytest.mark.parametrize("column", TABLE.column_names)
def test_values_come_back_unchanged(column, format, partitions):
    frame = mr.from_arrow(TABLE, partitions=partitions).select(column)
    same = frame.map_batches(lambda batch: batch, format=format)
    assert same.to_arrow().to_pydict() == TABLE.select([column]).to_pydict()


MAP = pa.map_(pa.string(), pa.int64())
ZONED = pa.timestamp("us", "Asia/Tokyo")
NESTED = {
    "map": pa.array([[("a", 2**53 + 1)], None, [], [("b", None), ("c", 2)]], MAP),
    "map of numbers": pa.array([{1: 2}, None, {}, {3: None}], pa.map_(pa.int64(), pa.int64())),
    "maps in lists": pa.array([[{"a": 1}], None, [{}], [None]], pa.list_(MAP)),
    "maps in structs": pa.array([({"a": 1},), None, ({},), (None,)], pa.struct({"m": MAP})),
    "instants": pa.array([(1001,), None, (None,), (0,)], pa.struct({"t": pa.timestamp("ns")})),
    "durations": pa.array([[1001], None, [None], []], pa.list_(pa.duration("ns"))),
    "zones": pa.array([[1001], None, [None], []], pa.list_(ZONED)),
    "views": pa.array([[1, 2], None, [None, 3], []], pa.list_view(pa.int64())),
}


@pytest.mark.parametrize("format", ["numpy", "pandas"])
@pytest.mark.parametrize("kind", NESTED)
def test_nested_values_come_back_unchanged(kind, format):
    table = pa.table({"k": range(4), "c": NESTED[kind], "b": [b"a"] * 4})
    expected = table if kind != "views" else pa.table(table.to_pydict())
    for frame in (mr.from_arrow(table, partitions=n) for n in (1, 4)):
        assert frame.map_batches(lambda b: b, format=format).to_arrow() == expected
        assert frame.map_groups("k", lambda b: b, format=format).sort("k").to_arrow() == expected


def test_a_function_may_change_its_maps():
    def halved(df):
        halves = df["m"].map(lambda pairs: {k: v / 2 for k, v in pairs})
        return df.assign(m=halves, keys=df["m"].map(lambda pairs: [k for k, _ in pairs]))

    frame = mr.from_arrow({"m": pa.array([{"a": 1}, {}], MAP)}, partitions=2)
    found = frame.map_batches(lambda df: halved(df).reindex([0, 1]), format="pandas").to_arrow()
    assert found["m"].to_pylist() == [[("a", 0.5)], None, [], None]
    assert found["keys"].to_pylist() == [["a"], None, [], None]
    with pytest.raises(mr.UsageError, match="cannot make a column of 'other' in the result of"):
        frame.map_batches(lambda batch: {"other": batch["m"]}, format="numpy").count()


@pytest.mark.parametrize("format", ["numpy", "pandas"])
def test_any_dictionaries_will_do_and_may_be_changed(format):
    def coded(values):
        return pa.DictionaryArray.from_arrays(pa.array(range(len(values)), pa.int8()), values)

    many = [[f"{letter}{n}" for n in range(100)] for letter in "ab"]
    for parts in [["a", "b"]], [["a", None], ["b", "c"]], [["a", "a", "b"]], many:
        frame = mr.from_arrow({"c": pa.chunked_array(map(coded, parts))}, partitions=len(parts))
        found, (_, *rest) = getattr(frame, f"to_{format}")(), [v for part in parts for v in part]
        if format == "pandas":
            found.loc[0, "c"] = rest[-1]
        else:
            found["c"][0] = rest[-1]
        assert [None if pd.isna(value) else value for value in found["c"]] == [rest[-1], *rest]


def test_only_the_named_levels_of_an_index_are_columns():
    class Special(pd.DataFrame):
        _constructor = property(lambda self: Special)

    def run(function):
        frame = mr.from_arrow({"k": [1, 1, 2], "x": [1, 2, 3]})
        return frame.map_batches(function, format="pandas").sort("x").to_arrow().to_pydict()

    for function in (
        lambda df: Special(df).iloc[[2, 0, 1]],
        lambda df: df.set_index("k", drop=False),
        lambda df: df.set_index("k", append=True),
    ):
        assert run(function) == {"k": [1, 1, 2], "x": [1, 2, 3]}
    with pytest.raises(mr.UsageError, match="index and a column are both named 'k'"):
        run(lambda df: df.rename_axis("k"))
    with pytest.raises(mr.UsageError, match="is a Series; make it a DataFrame"):
        run(lambda df: df.groupby("k").x.sum())


def test_dataframes_may_be_changed_and_agree_with_pandas():
    def centred(df):
        df.loc[:, "x"] -= df["x"].mean()
        return df

    rng = np.random.default_rng(0)
    data = pd.DataFrame({"k": rng.integers(0, 5, 60), "x": rng.normal(size=60), "n": range(60)})
    frame = mr.from_pandas(data, partitions=3)
    found = frame.map_groups("k", centred, format="pandas").sort("n").to_pandas()
    pd.testing.assert_frame_equal(
        found, data.assign(x=data.x - data.groupby("k").x.transform("mean"))
    )
    assert frame.map_batches(centred, format="pandas").reduce(s=mr.Sum("x"))["s"] == pytest.approx(
        0
    )
    sums = frame.map_batches(lambda df: df.groupby("k")[["n"]].sum(), format="pandas")
    assert dict(rows(sums.reduce_by_key("k", n=mr.Sum("n")))) == data.groupby("k").n.sum().to_dict()
    assert frame.limit(0).map_batches(centred, format="pandas").to_pandas().shape == (0, 3)
    (batch,) = frame.shards(1)[0].batches(format="pandas")
    pd.testing.assert_frame_equal(batch, data)


def test_to_pandas_keeps_integers_and_the_order_of_columns():
    frame = mr.from_arrow(TABLE, partitions=2).select("id", "x", "huge", "flag")
    assert list(map(str, frame.to_pandas().dtypes)) == ["Int64", "float64", "UInt64", "boolean"]
    assert list(map(str, frame.limit(1).to_pandas().dtypes)) == [
        "int64",
        "float64",
        "uint64",
        "bool",
    ]


def test_an_index_that_pandas_saved_is_a_column(tmp_path):
    pd.DataFrame({"x": [1]}, index=pd.Index(["a"], name="k")).to_parquet(tmp_path / "t.parquet")
    frame = mr.read_parquet(tmp_path)
    assert frame.to_pandas().to_dict("list") == {"x": [1], "k": ["a"]}
    assert rows(frame.map_batches(lambda df: df[["k"]], format="pandas")) == [("a",)]


def test_to_numpy_masks_nulls_and_keeps_integers():
    frame = mr.from_arrow(TABLE, partitions=3)
    arrays = frame.to_numpy()
    assert [arrays[name].dtype for name in ("id", "huge", "flag")] == ["int64", "uint64", "bool"]
    assert {name: array.tolist() for name, array in arrays.items()} == TABLE.to_pydict()
    assert all(array.flags.writeable for array in arrays.values())
    assert [a.shape for a in frame.limit(0).to_numpy().values()] == [(0,)] * TABLE.num_columns
    vectors = np.arange(6.0).reshape(3, 2)
    assert np.array_equal(mr.from_numpy(vectors, partitions=2).to_numpy()["value"], vectors)


def test_a_null_vector_does_not_round_the_others():
    vectors = pa.array([[2**53 + 1, 2], None, [3, 4], None], pa.list_(pa.int64(), 2))
    for count in 4, 2:
        first, null, *_ = mr.from_arrow({"v": vectors}).limit(count).to_numpy()["v"]
        assert (first.tolist(), null) == ([2**53 + 1, 2], None)
    assert mr.from_arrow({"v": vectors[3:]}).to_numpy()["v"].tolist() == [None]


@pytest.mark.parametrize(
    "times",
    [
        pa.array([1001], pa.time64("ns")),
        pa.array([[(1001,)]], pa.list_(pa.struct({"t": pa.time64("ns")}))),
        pa.array([{1: 1001}], pa.map_(pa.int8(), pa.time64("ns"))),
    ],
)
def test_a_value_that_a_format_cannot_hold_is_refused(times):
    frame = mr.from_arrow({"k": [1], "t": times})
    grouped, (shard,) = frame.map_groups("k", len, format="pandas"), frame.shards(1)
    for run in frame.to_numpy, frame.to_pandas, grouped.count, shard.to_numpy:
        with pytest.raises(mr.UsageError, match=r"cannot hold these rows.*(nanoseconds|\[ns\])"):
            run()


@pytest.mark.parametrize("format", ["polars", None, ["pandas"]])
def test_an_unknown_format_is_refused(format):
    with pytest.raises(mr.UsageError, match="format must be 'arrow', 'numpy', 'pandas' or 'torch'"):
        mr.from_arrow(TABLE).map_batches(len, format=format)
