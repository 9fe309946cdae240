"""Handing rows to other libraries, `distinct(subset)`, and Spark's everyday methods of Records."""

import gzip
import heapq
import json
from dataclasses import dataclass
from datetime import date

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from mrframe import c
from tests.support import frame_of

pytestmark = pytest.mark.usefixtures("in_process")

PAIRS = st.lists(st.tuples(st.sampled_from(["a", "b", 3, None]), st.integers(0, 4)), max_size=12)


def test_a_stream_runs_the_job_once_at_its_first_read():
    runs = []
    source = mr.from_arrow({"x": [1, 2, 3]})
    frame = source.map_batches(lambda batch: runs.append(0) or batch, schema=source.schema)
    reader = pa.RecordBatchReader.from_stream(frame)
    assert reader.schema == source.schema and not runs
    assert reader.read_all() == source.to_arrow() and len(runs) == 1
    assert duckdb.sql("select sum(x) from frame").fetchall() == [(6,)] and len(runs) == 2
    assert pl.DataFrame(frame)["x"].sum() == 6 and len(runs) == 3
    with pytest.raises(duckdb.Error, match="by zero"):
        failing = source.map_batches(lambda _: 1 // 0, schema=source.schema)  # noqa: F841
        duckdb.sql("select * from failing").fetchall()


def test_a_stream_whose_types_are_uncertain_has_those_of_its_rows(tmp_path):
    (tmp_path / "t.csv").write_text("x\n" + "1\n" * 2_000_000 + "0.5\n")
    assert pa.table(mr.read_csv(tmp_path / "t.csv"))["x"][-1].as_py() == 0.5
    assert pa.table(frame_of({"x": [1]}, {"x": [0.5]}))["x"].to_pylist() == [1, 0.5]


def test_ray_data_both_ways(ray_session):
    import ray.data

    table = pa.table({"x": range(50_000), "s": ["a", None] * 25_000})
    dataset = mr.from_arrow(table, partitions=3).filter(c.x >= 0).to_ray()
    assert dataset.num_blocks() == 3 and pa.concat_tables(ray.get(dataset.to_arrow_refs())) == table
    back = mr.from_ray(dataset)
    assert back.schema == table.schema and back.to_arrow() == table
    assert back.reduce(n=mr.Count("s")) == {"n": 25_000} and back.count() == 50_000
    assert mr.from_ray(mr.from_arrow(table[:0]).to_ray()).to_arrow() == table[:0]

    vectors = np.arange(6.0).reshape(3, 2)
    assert mr.from_ray(ray.data.from_numpy(vectors)).to_numpy()["data"].tolist() == vectors.tolist()
    frames = [pd.DataFrame({"y": [1]}), pd.DataFrame({"y": [0.5]})]
    assert mr.from_ray(ray.data.from_pandas(frames)).records("y").collect() == [1, 0.5]
    with pytest.raises(mr.UsageError, match=r"takes a ray\.data\.Dataset, not Table"):
        mr.from_ray(table)


@given(st.lists(st.tuples(*[st.none() | st.integers(0, 2)] * 3), max_size=30), st.integers(1, 4))
def test_distinct_by_a_subset_keeps_the_first_row_as_polars_does(records, partitions):
    theirs = pl.DataFrame(records, dict.fromkeys("abx", pl.Int64), orient="row")
    frame = mr.from_arrow(theirs.to_arrow(), partitions=partitions).with_options(
        partitions=partitions
    )
    for subset in ("a", ["a", "b"]):
        found = pl.DataFrame(frame.distinct(subset).filter(c.x != 1).to_arrow()).rows()
        wanted = theirs.unique(subset, keep="first").filter(pl.col("x") != 1).rows()
        assert sorted(found, key=repr) == sorted(wanted, key=repr)


def test_distinct_by_an_expression_over_types_that_drift():
    frame = frame_of({"k": [1, 3], "n": [0, 1]}, {"k": [1.0, 2.0], "n": [2, 3]})
    assert sorted(frame.distinct("k").records("n").collect()) == [0, 1, 3]
    assert sorted(frame.distinct(c.n % 2).records("n").collect()) == [0, 1]


@given(PAIRS, PAIRS, st.integers(1, 4), st.sampled_from([False, "auto"]))
def test_the_everyday_methods_are_pythons(ours, theirs, partitions, mode):
    records = mr.from_items(ours, partitions=partitions).with_options(compile=mode)
    assert records.take(3) == ours[:3]
    assert records.top(3, key=lambda pair: pair[1]) == heapq.nlargest(3, ours, lambda pair: pair[1])
    assert records.values().top(2) == heapq.nlargest(2, [value for _, value in ours])
    assert records.keys().collect() == [key for key, _ in ours]
    assert records.flat_map_values(range).collect() == [(k, i) for k, n in ours for i in range(n)]
    assert records.zip_with_index().collect() == [(pair, i) for i, pair in enumerate(ours)]
    grouped = dict(records.cogroup(mr.from_items(theirs)).collect())
    assert grouped == {
        key: tuple([v for k, v in side if k == key] for side in (ours, theirs))
        for key, _ in ours + theirs
    }


def test_the_everyday_methods_compile():
    pairs = mr.from_items([(n % 3, n) for n in range(9)], partitions=2).with_options(compile=True)
    spread = pairs.flat_map_values(lambda n: [n, -n]).values().zip_with_index().keys()
    assert spread.collect() == [sign * n for n in range(9) for sign in (1, -1)]


@dataclass
class Visit:
    day: date
    pages: set


def test_records_are_written_as_text_and_as_json(tmp_path):
    records = [
        "é",
        2**70,
        ("a", 1.5),
        None,
        {"v": Visit(date(2025, 1, 2), {3}), "n": np.float32(2)},
    ]
    values = ["é", 2**70, ["a", 1.5], None, {"v": {"day": "2025-01-02", "pages": [3]}, "n": 2.0}]
    dataset = mr.from_items(records, partitions=2)
    dataset.write_text(tmp_path / "t.txt.gz"), dataset.write_json(tmp_path / "t.json")
    assert gzip.decompress((tmp_path / "t.txt.gz").read_bytes()).decode() == "".join(
        f"{r}\n" for r in records
    )
    assert json.loads((tmp_path / "t.json").read_text()) == values
    for _ in range(2):
        dataset.write_json(tmp_path / "lines", mode="append")
    assert mr.read_text(tmp_path / "lines").records("line").map(json.loads).collect() == values * 2
    dataset.limit(0).write_text(tmp_path / "none.txt")
    assert (tmp_path / "none.txt").read_text() == ""
    with pytest.raises(mr.TaskError, match="JSON cannot hold a object"):
        mr.from_items([object()]).write_json(tmp_path / "no")
