"""Expressions against Python's arithmetic, and against Arrow's evaluator where that is right."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from tests.support import rows

pytestmark = pytest.mark.usefixtures("in_process")

TABLE = pa.table(
    {
        "i": pa.array([1, None, -7], pa.int32()),
        "u": pa.array([2**64 - 1, 0, 5], pa.uint64()),
        "f": pa.array([0.1, np.nan, None], pa.float32()),
        "a,\n'b": ["x y", None, "É"],
        "d": pa.array(["p", "q", "p"]).dictionary_encode(),
        "m": [Decimal("1.50"), None, Decimal("-2.25")],
        "t": pa.array([dt.datetime(2024, 3, day) for day in (1, 2, 3)], pa.timestamp("s")),
        "s": [{"x": {"y": 1}}, None, {"x": {"y": 3}}],
    }
)
i, u, f, text, d, m, t, s = map(mr.col, TABLE.column_names)


@pytest.mark.parametrize(
    "expression",
    [
        i * 2 + 1,
        pc.divide(i, 2),
        (i > 0) & ~f.is_nan() | f.is_null(nan_is_null=True),
        f * 2,
        f * 0.5 + i.cast("float32"),
        pc.utf8_upper(text),
        pc.extract_regex(text, r"(?P<first>\w)"),
        d == "p",
        d.isin(["q"]),
        pc.if_else(i > 0, i, 0),
        pc.coalesce(f, 0.0),
        m + m,
        t >= dt.datetime(2024, 3, 2),
        pc.floor_temporal(t, unit="month"),
        pc.field("s", "x", "y") + 1,
        pc.make_struct(i, d, field_names=["k", "v"]),
        pc.if_else(i > 0, d, d),
        pc.case_when(pc.make_struct(i > 0), u.cast("float32", safe=False), pc.scalar(0.1)),
        pc.scalar(2) * 3,
    ],
    ids=range(19),
)
def test_agrees_with_arrow(expression):
    ours = mr.from_arrow(TABLE).with_columns(r=expression).select("r").to_arrow()
    theirs = ds.dataset(TABLE).to_table({"r": expression})
    assert repr(ours.to_pylist()) == repr(theirs.to_pylist())
    assert ours.schema == theirs.schema or str(expression).endswith("3)")


def test_a_constant_fits_the_column_beside_it():
    assert rows(mr.from_arrow(TABLE).with_columns(p=u > 4, q=m > 0).select("p", "q")) == [
        (False, None),
        (True, False),
        (True, True),
    ]


@given(st.integers(-(2**53), 2**53), st.integers(1, 2**31 - 1), st.sampled_from([1e6, 1024.0, 0.5]))
def test_integers_meet_floats_and_divide_as_in_python(a, b, x):
    frame = mr.from_arrow({"a": [a], "b": pa.array([b], pa.int32())})
    first, second = mr.col("a"), mr.col("b")
    result = frame.with_columns(p=first / second, q=second / x, r=first > x, s=second / 2)
    assert rows(result) == [(a, b, a / b, b / x, a > x, b / 2)]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (pc.cumulative_sum(i), "works row by row, which cumulative_sum does not"),
        (i * (2**31 - 1) * 2, "overflow"),
        (i / 0, "divide by zero"),
        (text + 1, "no kernel matching"),
        (pc.field(0), "expected an expression"),
    ],
    ids=range(5),
)
def test_mistakes_are_named(expression, message):
    with pytest.raises(mr.UsageError, match=message):
        mr.from_arrow(TABLE).with_columns(r=expression).to_arrow()


@given(st.lists(st.none() | st.text("aB é\n\u2003", max_size=8), max_size=9), st.booleans())
def test_words_keep_their_rows_values(lines, lower):
    frame = mr.from_arrow({"line": pa.array(lines, pa.string()), "n": np.arange(len(lines))})
    kept = frame.words(lower=lower, keep="n").to_arrow()
    lines = [(line or "").lower() if lower else line or "" for line in lines]
    expected = [(n, word) for n, line in enumerate(lines) for word in line.split()]
    assert [(row["n"], row["word"]) for row in kept.to_pylist()] == expected


def test_a_null_float_shows_even_when_its_mask_is_dropped():
    frame = mr.from_arrow({"a": [10.0, None]})
    stacked = frame.map_batches(lambda b: {"x": np.asarray(b["a"])}, format="numpy")
    assert np.isnan(stacked.reduce(m=mr.Mean("x"))["m"])
    with pytest.raises(mr.UsageError, match="cannot tell the columns of None"):
        mr.from_items([None, {"a": 1}]).to_frame().to_arrow()
