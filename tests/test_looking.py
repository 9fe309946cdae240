"""`columns`, `head`, `show`, `describe` and a notebook's table."""

from datetime import date
from decimal import Decimal
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from IPython.core.formatters import DisplayFormatter

import mrframe as mr
from mrframe import c

pytestmark = pytest.mark.usefixtures("in_process")


def cells(frame):
    table = ElementTree.fromstring(DisplayFormatter().format(frame)[0]["text/html"])
    assert {element.tag for element in table.iter()} <= {
        "table",
        "caption",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    return [[cell.text for cell in row] for row in table.iter("tr")]


def test_columns_are_known_unless_a_function_hides_them():
    frame = mr.from_arrow({"a": [1], "b": [2]})
    assert frame.columns == ["a", "b"] and frame.map_batches(len).columns is None
    assert mr.from_items([(1, 2)]).to_frame("k", "v").columns == ["k", "v"]


def test_head_and_show(capsys):
    frame = mr.from_arrow({"x": range(30), "s": ["[bold]\x1b[2J", None, "y" * 200] * 10})
    frame.show(3)
    printed = capsys.readouterr().out
    heading, types, _, *lines = [line.split() for line in printed.splitlines()]
    assert (heading, types) == (["x", "s"], ["int64", "string"])
    assert lines == [["0", r"[bold]\x1b[2J"], ["1", "null"], ["2", "y" * 77 + "..."]]
    assert repr(frame.head(3)).split() == printed.split()
    assert frame.head().to_arrow() == frame.to_arrow()[:10]
    assert repr(frame.head().filter(c.x > 1)) == "Frame(x: int64, s: string)"
    assert frame.head(2).with_options(partitions=2).union(frame.head(1)).count() == 3


def test_a_notebook_runs_nothing_and_shows_values_as_text():
    frame = mr.from_arrow({"<b>": ["<script>alert(1)</script>", "a & b"] * 8})
    assert cells(frame) == [["<b>"], ["string"], *[["<script>alert(1)</script>"], ["a & b"]] * 5]
    assert len(cells(frame.head(12))) == 2 + 12
    assert cells(frame.map_batches(pytest.fail, schema={"y": "int8"})) == [["y"], ["int8"]]
    assert cells(frame.map_batches(pytest.fail)) == [[], []]


def test_describe_agrees_with_numpy_in_one_pass():
    x, calls = np.random.default_rng(0).normal(50, 10, 5000), []
    frame = mr.from_numpy({"x": np.ma.array(x, mask=np.arange(5000) < 100)}, partitions=1)
    for schema in (None, frame.schema):
        (row,) = (
            frame.map_batches(lambda b: calls.append(0) or b, schema=schema)
            .describe()
            .records()
            .collect()
        )
        assert row == {
            "column": "x",
            "type": "double",
            "count": 4900,
            "nulls": 100,
            "distinct": pytest.approx(4900, rel=0.05),
            "mean": pytest.approx(x[100:].mean()),
            "std": pytest.approx(x[100:].std(ddof=1)),
            "min": str(x[100:].min()),
            **{f"p{q}": pytest.approx(np.percentile(x[100:], q), rel=0.011) for q in (25, 50, 75)},
            "max": str(x[100:].max()),
        }
    assert len(calls) == 2


def test_an_estimated_quartile_is_within_the_range():
    (row,) = mr.from_numpy(np.arange(100) + 1_740_000_000).describe().records().collect()
    assert int(row["min"]) <= row["p25"] <= row["p75"] <= int(row["max"])


def test_describe_takes_every_type_and_no_rows():
    table = pa.table(
        {
            "i": [2**63 - 1, 2**63 - 1, None],
            "f": [1.0, float("nan"), float("inf")],
            "m": [Decimal("1.50"), Decimal("2.50"), None],
            "s": ["b", "a", "b"],
            "c": pa.array(["b", "a", "b"]).dictionary_encode(),
            "d": [date(2025, 1, 2), None, date(2025, 1, 1)],
            "b": [True, False, None],
            "l": [[1], None, []],
            "o": [{"a": 1}, None, None],
            "y": [b"\xff", b"a", None],
            "n": [None] * 3,
        }
    )
    found = {row["column"]: row for row in mr.from_arrow(table).describe().records().collect()}
    assert [row["nulls"] for row in found.values()] == [
        column.null_count for column in table.columns
    ]
    assert (found["i"]["max"], found["m"]["mean"]) == (str(2**63 - 1), 2)
    assert (found["c"]["distinct"], found["s"]["min"], found["d"]["max"]) == (2, "a", "2025-01-02")
    assert mr.from_arrow(table[:0]).describe().to_numpy()["count"].tolist() == [0] * len(found)
