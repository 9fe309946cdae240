"""Several quantiles in one aggregate, against NumPy."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import mrframe as mr
from tests.support import close, rows

pytestmark = pytest.mark.usefixtures("in_process")

FRACTIONS = [0.9, 0, 0.5, 1, 0.5, 0.013]
KINDS = pytest.mark.parametrize(
    ("kind", "method"),
    [(mr.Quantile, "linear"), (partial(mr.ApproxQuantile, relative_error=1e-9), "lower")],
)


def expected(values, method):
    values = [value for value in values if value is not None]
    return np.quantile(values, FRACTIONS, method=method).tolist() if values else None


@KINDS
def test_by_key_in_total_and_running(kind, method):
    rng = np.random.default_rng(0)
    groups = [[None], *(rng.normal(size=n).tolist() for n in (1, 7, 900)), [1, None, np.nan]]
    table = pa.table(
        {"k": np.arange(5).repeat(list(map(len, groups))), "x": [x for g in groups for x in g]}
    )
    frame, monoid = mr.from_arrow(table, partitions=3), kind("x", q=FRACTIONS)
    keyed = frame.reduce_by_key("k", q=monoid)
    assert keyed.schema == keyed.to_arrow().schema
    assert "compiled" in keyed.explain()
    assert close(rows(keyed), [(k, expected(group, method)) for k, group in enumerate(groups)])
    for k, group in enumerate(groups):
        total = frame.filter(mr.col("k") == k).reduce(q=monoid)
        assert close(total["q"], expected(group, method))
    for nothing in frame.limit(1), frame.limit(0):
        keyed = nothing.reduce_by_key("k", q=monoid)
        assert keyed.to_arrow().schema == keyed.schema
    running = frame.limit(9).scan(q=monoid).records("q").collect()
    assert close(running, [expected(table["x"][:n].to_pylist(), method) for n in range(1, 10)])


@KINDS
def test_over_records_and_arrays(kind, method):
    values, monoid = np.random.default_rng(1).normal(size=40), kind(q=np.array(FRACTIONS))
    assert close(mr.from_items(values, partitions=2).reduce(monoid), expected(values, method))
    assert close(mr.arrays.reduce(values, op=monoid), expected(values, method))
    halves = mr.arrays.segmented_reduce(values, [0, 15, 40], op=monoid)
    assert close(halves, [expected(values[:15], method), expected(values[15:], method)])
    assert kind(q=[0]).reduce([0]) == [0]


@pytest.mark.parametrize("q", [[], [0.5, 2], [[0.5]], "0.5", b"\0", {0.5}, [np.nan], [None]])
def test_fractions_are_checked(q):
    for kind in mr.Quantile, mr.ApproxQuantile:
        with pytest.raises(mr.UsageError, match="q must be a number from 0 to 1, or a sequence"):
            kind("x", q=q)
