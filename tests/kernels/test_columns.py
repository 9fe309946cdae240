"""Values that cross between Python and Arrow are never changed on the way."""

import datetime as dt
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mrframe as mr
from mrframe.kernels import columns
from mrframe.kernels.python_values import from_python

pytestmark = pytest.mark.usefixtures("in_process")

NOON = dt.datetime(2020, 1, 1, 12)


@pytest.mark.parametrize(
    "type_", [pa.timestamp("ns"), pa.timestamp("ns", "Asia/Tokyo"), pa.duration("ns")], ids=str
)
def test_nanoseconds_survive(type_):
    table = pa.table({"k": [0, 0], "t": pa.array([1, 2], type_)})
    frame = mr.from_arrow(table)
    assert frame.records().to_frame().to_arrow().equals(table)
    result = frame.reduce_by_key(
        "k", c=mr.compose(low=mr.Min("t")), top=mr.TopK("t", k=1)
    ).to_arrow()
    assert (result["c"][0]["low"].value, result["top"][0][0].value) == (1, 2)


def test_nanoseconds_that_python_cannot_hold_are_refused():
    with pytest.raises(mr.UsageError, match="no nanoseconds"):
        mr.from_arrow({"t": pa.array([1], pa.time64("ns"))}).reduce(c=mr.Collect("t"))


@pytest.mark.parametrize("wrapped", [lambda v: v, lambda v: [v], lambda v: {"a": [[v]]}])
@pytest.mark.parametrize(
    "values",
    [
        [NOON.date(), NOON],
        [NOON, NOON.replace(tzinfo=dt.UTC)],
        ["x", b"x"],
        [b"x", "x"],
        [NOON.date(), 1],
        [NOON.time(), 1],
        [dt.timedelta(1), 1],
    ],
)
def test_values_that_would_merge_are_refused(values, wrapped):
    with pytest.raises(mr.UsageError, match="they mix"):
        mr.from_items([{"v": wrapped(v)} for v in values], partitions=1).to_frame().to_arrow()


def test_nested_integers_stay_exact_in_numpy_batches():
    table = pa.table({"list": [[2**53 + 1, None]], "struct": [{"a": 2**53 + 1}], "plain": [[1, 2]]})
    assert mr.from_arrow(table).map_batches(lambda d: d, format="numpy").to_arrow().equals(table)


@pytest.mark.parametrize("integer", ["int8", "uint8", "int32", "int64", "uint64"])
@pytest.mark.parametrize("decimal", [pa.decimal128(2, 1), pa.decimal128(38, 30)])
def test_every_integer_fits_its_common_type_with_a_decimal(integer, decimal):
    extremes = pa.array([np.iinfo(integer).min, np.iinfo(integer).max], integer)
    common = columns.common_type([extremes.type, decimal])
    assert columns.cast(extremes, common).to_pylist() == extremes.to_pylist()
    assert common.scale == decimal.scale


def test_values_inside_lists_are_kept_as_carefully():
    column = from_python([[pd.Timestamp(1)], None, []])
    assert column.equals(pa.array([[1], None, []], pa.list_(pa.timestamp("ns"))))
    nested = [{"a": [{"b": {2, 1}}]}, {"a": None, "c": Counter("xx")}]
    assert from_python(nested).to_pylist() == [
        {"a": [{"b": [1, 2]}], "c": None},
        {"a": None, "c": [("x", 2)]},
    ]


@pytest.mark.parametrize("values", [[dt.time(1, tzinfo=dt.UTC)], [{"a": 1}, [1]], [{1: 2}, [1]]])
def test_values_that_no_column_holds_are_refused(values):
    with pytest.raises(mr.UsageError, match="do not fit one column"):
        mr.from_items([{"v": value} for value in values], partitions=1).to_frame().to_arrow()
