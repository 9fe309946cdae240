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


def test_a_value_that_a_format_cannot_hold_is_refused():
    frame = mr.from_arrow({"k": [1], "t": pa.array([1001], pa.time64("ns"))})
    for run in frame.to_numpy, frame.to_pandas, frame.map_groups("k", len, format="pandas").count:
        with pytest.raises(mr.UsageError, match=r"cannot hold these rows.*nanoseconds"):
            run()


@pytest.mark.parametrize("format", ["polars", None, ["pandas"]])
def test_an_unknown_format_is_refused(format):
    with pytest.raises(mr.UsageError, match="format must be 'arrow', 'numpy' or 'pandas'"):
        mr.from_arrow(TABLE).map_batches(len, format=format)
