import operator

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import mrframe as mr
from tests.support import close, frame_of

pytestmark = pytest.mark.usefixtures("in_process")

RUNNING = {
    "count(*) over w": mr.Count(),
    "coalesce(sum(x) over w, 0)": mr.Sum("x"),
    "var_samp(x) over w": mr.Var("x"),
    "max(s) over w": mr.Max("s"),
    "median(x) over w": mr.Median("x"),
    "string_agg(s, '') over w": mr.Concat("s"),
}


@given(
    st.integers(0, 2**32),
    st.sampled_from([0, 1, 30]),
    st.integers(1, 5),
    st.sampled_from([[], ["k"], ["k", "s"]]),
    st.booleans(),
)
def test_agrees_with_duckdbs_windows_under_any_split(seed, size, blocks, keys, exclusive):
    rng = np.random.default_rng(seed)
    values = {
        "k": rng.integers(0, 3, size),
        "x": rng.normal(size=size),
        "s": rng.choice(["a", "b"], size),
    }
    table = pa.table(
        {"row": np.arange(size)}
        | {n: pa.array(v, mask=rng.random(size) < 0.2) for n, v in values.items()}
    )
    frame = mr.from_arrow(table, partitions=blocks).with_options(partitions=2)
    result = (frame.exclusive_scan if exclusive else frame.scan)(keys, **RUNNING).to_arrow()
    last = "1 preceding" if exclusive else "current row"
    rows = f"rows between unbounded preceding and {last}"
    window = f"partition by {', '.join(keys) or 1} order by row {rows}"
    oracle = duckdb.connect()
    oracle.register("t", table)
    expected = oracle.sql(
        f"select *, {', '.join(RUNNING)} from t window w as ({window}) order by row"
    )
    assert result.column_names == [*table.column_names, *RUNNING]
    assert close([tuple(row.values()) for row in result.to_pylist()], expected.fetchall())


def test_a_linear_recurrence_across_actors(ray_session):
    decay = mr.Monoid(
        (1.0, 0.0),
        lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1]),
        lift=lambda x: (0.9, x),
        finalize=lambda f: f[1],
        compiled=True,
    )
    x = np.random.default_rng(0).normal(size=(20_000, 2))
    frame = mr.from_numpy({"k": np.tile([0, 1], len(x)), "x": x.ravel()}, partitions=5)
    result = frame.scan("k", y=decay.on("x")).select("y").to_arrow()["y"].to_numpy()
    np.testing.assert_allclose(
        result.reshape(x.shape), lfilter([1], [1, -0.9], x, axis=0), atol=1e-12
    )
    assert [stage.workers for stage in mr.last_report().stages] == [2] * 4


def test_types_that_differ_between_blocks_and_vectors():
    frame = frame_of({"x": [1], "v": [[1, 2]]}, {"x": [2.5, None], "v": [None, [3, 4]]})
    result = frame.scan(
        s=mr.Sum("x"), m=mr.Mean("v"), c=mr.Monoid([], operator.iadd, lift=lambda x: [x]).on("x")
    )
    assert result.select("s", "m", "c").to_arrow().to_pydict() == {
        "s": [1, 3.5, 3.5],
        "m": [[1, 2], [1, 2], [2, 3]],
        "c": [[1], [1, 2.5], [1, 2.5]],
    }


@pytest.mark.parametrize(
    ("aggregates", "message"),
    [
        ({}, "needs an aggregate"),
        ({"x": mr.Count()}, "already one named 'x'"),
        ({"h": mr.Histogram("x")}, "needs a range"),
    ],
)
def test_misuse_is_named(aggregates, message):
    with pytest.raises(mr.UsageError, match=message):
        mr.from_arrow({"x": [1]}).scan(**aggregates)
