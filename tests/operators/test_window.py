"""Scans over a `Window`, against DuckDB and against each monoid's own definition."""

import operator
from datetime import date, datetime, timedelta

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from mrframe import c
from mrframe.kernels.ordering import stable_order
from mrframe.operators import window
from tests.support import close, frame_of

pytestmark = pytest.mark.usefixtures("in_process")

SCHEMA = pa.schema({"k": "string", "t": pa.timestamp("s"), "x": "int64", "s": "string"})
ROW = st.tuples(
    st.sampled_from(["a", "b", None]),
    st.none() | st.integers(0, 12),
    st.none() | st.integers(-9, 9),
    st.sampled_from(["p", "q", "r", None]),
)
LAST = st.none() | st.integers(1, 5) | st.sampled_from([timedelta(seconds=n) for n in (1, 2.5, 99)])
IN_SQL = {
    "n": (mr.Count(), "count(*) over w"),
    "sum": (mr.Sum("x"), "coalesce(sum(x) over w, 0)::bigint"),
    "max": (mr.Max("x"), "max(x) over w"),
    "mean": (mr.Mean(c.x * 2), "avg(x * 2) over w"),
    "first": (mr.First("x"), "first_value(x ignore nulls) over w"),
    "least": (mr.Min("s"), "min(s) over w"),
    "median": (mr.Median("x"), "median(x) over w"),
}
SHIFTS = {
    "lag": (mr.Lag("s"), "lag(s) over o"),
    "lead": (mr.Lead(c.x + 1, n=2), "lead(x + 1, 2) over o"),
}


def table_of(records):
    table = pa.Table.from_pylist(
        [dict(zip(SCHEMA.names, row, strict=True)) for row in records], SCHEMA
    )
    return table.append_column("id", pa.array(range(len(table)), pa.int64()))


@given(
    st.lists(ROW, max_size=30),
    LAST,
    st.booleans(),
    st.booleans(),
    st.integers(1, 3),
    st.sampled_from([1, 500]),
)
def test_windows_agree_with_duckdb(records, last, keyed, exclusive, partitions, batch_bytes):
    table, by = table_of(records), "partition by k" * keyed
    end, order = "1 preceding" if exclusive else "current row", "order by t nulls last, id"
    start = f"{last - 1} preceding" if isinstance(last, int) else "unbounded preceding"
    if isinstance(last, timedelta):  # SQL's ranges take in later ties, so it is counted in rows
        since = f"rows.t - interval {last.total_seconds() * 1000:.0f} milliseconds"
        near = f"(o.t > {since} or (o.t is null and rows.t is null))"
        earlier = "(o.t < rows.t or (o.t is not distinct from rows.t and o.id < rows.id))"
        same = "o.k is not distinct from rows.k" if keyed else "true"
        start = "back preceding"
        back = f"(select count(*) from rows o where {same} and {near} and {earlier})"
    else:
        back = "0"
    results = IN_SQL | SHIFTS
    database = duckdb.connect().register("rows", table)
    wanted = database.sql(
        f"select id, {', '.join(f'{sql} as {name}' for name, (_, sql) in results.items())} "
        f"from (select *, {back} as back from rows) window o as ({by} {order}), "
        f"w as ({by} {order} rows between {start} and {end}) order by id"
    ).fetchall()

    frame = mr.from_arrow(table, partitions=partitions).with_options(partitions=partitions)
    over = mr.Window("k" if keyed else (), order_by="t", last=last)
    scan = frame.exclusive_scan if exclusive else frame.scan
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(window, "RUNNING_BYTES", batch_bytes)
        found = scan(over, **{name: one for name, (one, _) in results.items()}).to_arrow()
    assert found.column_names == [*table.column_names, *results]
    assert found.select(table.column_names).sort_by("id") == table
    in_order = found.select(["id", *results]).sort_by("id")
    assert close([tuple(row.values()) for row in in_order.to_pylist()], wanted)
    for key in ("a", "b", None) if keyed else ():
        places = [(r["t"] or datetime.max, r["id"]) for r in found.to_pylist() if r["k"] == key]
        assert places == sorted(places)


def multiply_in_place(a, b):
    a[:] = (a[:, :1] * b[:1] + a[:, 1:] * b[1:]) % 1009
    return a


def extended(a, b):
    a.extend(b)
    return a


ORDERED = {
    "affine": mr.Monoid(
        (1, 0),
        lambda f, g: (f[0] * g[0] % 1009, (f[1] * g[0] + g[1]) % 1009),
        lift=lambda x: (x, 1),
        finalize=lambda f: f[1],
        compiled=True,
    ),
    "matrix": mr.Monoid(
        np.eye(2, dtype=int),
        multiply_in_place,
        lift=lambda x: np.array([[x, 1], [1, 0]]),
        finalize=lambda m: m[0, 1],
        compiled=True,
    ),
    "list": mr.Monoid([], extended, lift=lambda x: [x]),
}


@pytest.mark.parametrize("name", ORDERED)
@pytest.mark.parametrize("last", [1, 4, 1000])
def test_the_users_own_monoid_sees_its_window_in_order(name, last):
    x, k = np.random.default_rng(0).integers(0, 99, 200), np.arange(200) // 70
    frame = mr.from_numpy({"k": k, "x": x, "t": -np.arange(200)})
    over, monoid = mr.Window("k", order_by=-c.t, last=last), ORDERED[name]
    found = frame.scan(over, r=monoid.on("x")).sort("t", descending=True).records("r").collect()
    assert found == [
        monoid.reduce(x[max(i - last + 1, k[i] * 70) : i + 1].tolist()) for i in range(200)
    ]


def test_a_row_takes_a_few_combines_however_long_the_window(monkeypatch):
    monkeypatch.setattr(window, "RUNNING_BYTES", 80)
    calls = []
    counting = mr.Monoid(0, lambda a, b: calls.append(0) or a + b).on("value")
    result = mr.from_numpy(np.ones(3000, int)).scan(mr.Window(last=500), n=counting).to_numpy()["n"]
    assert result.tolist() == np.minimum(np.arange(1, 3001), 500).tolist()
    assert len(calls) <= 6 * 3000


def test_a_moving_sum_forgets_a_huge_value_and_its_bits_do_not_depend_on_the_partitions(
    monkeypatch,
):
    rng = np.random.default_rng(0)
    x = rng.random(3000)
    x[:10] = [1e300, np.inf, np.nan, *[1.0] * 7]
    frame = mr.from_numpy({"k": np.sort(rng.integers(0, 5, 3000)), "t": np.arange(3000), "x": x})

    def sums(partitions):
        over = mr.Window("k", order_by="t", last=7)
        return (
            frame.with_options(partitions=partitions)
            .scan(over, s=mr.Sum("x"))
            .sort("t")
            .to_numpy()["s"]
        )

    whole = sums(1)
    monkeypatch.setattr(window, "RUNNING_BYTES", 100)
    assert whole[9] == 7 and whole.tobytes() == sums(3).tobytes()


def test_dates_vectors_and_types_that_drift():
    frame = frame_of(
        {"d": [date(2025, 1, 3), date(2025, 1, 1)], "v": [[1, 2], [3, 4]]},
        {"d": [date(2025, 1, 2)], "v": [[0.5, 0]]},
    )
    over = mr.Window(order_by="d", last=timedelta(hours=25))
    found = frame.scan(over, sum=mr.Sum("v"), before=mr.Lag("v")).to_arrow()
    assert found["sum"].to_pylist() == [[3, 4], [3.5, 4], [1.5, 2]]
    assert found["before"].to_pylist() == [None, [3, 4], [0.5, 0]]


def test_with_no_keys_and_no_limit_the_rows_are_sorted_and_shared_among_tasks():
    frame = mr.from_arrow({"t": [2, 3, 1], "x": [20, 30, 10]}, partitions=2)
    scanned = frame.scan(mr.Window(order_by=-c.t), total=mr.Sum(c.x + 1))
    assert scanned.to_arrow().to_pydict() == {
        "t": [3, 2, 1],
        "x": [30, 20, 10],
        "total": [31, 52, 63],
    }
    assert "one task" in frame.scan(mr.Window(order_by="t", last=2), n=mr.Count()).explain()


def test_a_window_that_needs_no_column_keeps_its_rows():
    counted = mr.from_arrow({"x": [7, 8, 9]}).scan(mr.Window(last=2), n=mr.Count())
    assert counted.count() == 3 and counted.records("n").collect() == [1, 2, 2]


def test_a_filter_after_a_window_stays_after_it_and_unused_columns_are_not_read():
    frame = mr.from_arrow({"k": [1, 1, 1], "t": [3, 1, 2], "unused": list("abc")})
    ranked = (
        frame.scan(mr.Window("k", order_by="t"), rank=mr.Count()).filter(c.t > 1).select("rank")
    )
    assert ranked.records("rank").collect() == [2, 3] and "unused" not in ranked.explain()


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda f: mr.Window(last=0), "last must be"),
        (lambda f: mr.Window(last=1.5), "last must be"),
        (lambda f: mr.Window(order_by={"x": -c.x}), "gives them no names"),
        (lambda f: mr.Lag("x", n=-1), "takes a number of rows"),
        (lambda f: f.scan("k", y=mr.Lag("x")), "needs a scan over an mr.Window"),
        (lambda f: f.scan(mr.Window("k")), "needs an aggregate"),
        (lambda f: f.scan(mr.Window("k"), x=mr.Lag("x")), "already one named 'x'"),
        (lambda f: f.scan(mr.Window("k"), y=mr.Lag("z")), "no column 'z'"),
        (lambda f: f.scan(mr.Window("k"), y=operator.add), "must be a Monoid"),
        (
            lambda f: f.scan(mr.Window("k", last=timedelta(1)), n=mr.Count()),
            "one column in order_by",
        ),
        (lambda f: f.scan(mr.Window(order_by="x", last=timedelta(1)), n=mr.Count()), "holds int64"),
    ],
)
def test_mistakes(mistake, text):
    with pytest.raises(mr.UsageError, match=text):
        mistake(mr.from_arrow({"k": [1], "x": [1]}))


@given(
    st.data(),
    st.integers(0, 40),
    st.lists(st.sampled_from(["i1", "u1", "i4", "i8", "u8"]), min_size=1, max_size=3),
)
def test_the_sort_of_integers_is_pythons(data, rows, dtypes):
    keys = []
    for dtype in dtypes:
        limits = np.iinfo(dtype)
        values = st.sampled_from([limits.min, limits.max, 0, 1]) | st.integers(
            limits.min, limits.max
        )
        keys.append(
            (
                np.array(data.draw(st.lists(values, min_size=rows, max_size=rows)), dtype),
                data.draw(st.booleans()),
            )
        )
    wanted = sorted(
        range(rows), key=lambda row: [-int(k[row]) if down else int(k[row]) for k, down in keys]
    )
    assert stable_order(keys).tolist() == wanted


def test_on_workers(ray_session):
    rng = np.random.default_rng(0)
    table = pa.table(
        {
            "k": rng.integers(0, 999, 400_000),
            "t": rng.permutation(400_000),
            "x": rng.integers(0, 99, 400_000),
        }
    )
    scanned = mr.from_arrow(table).scan(mr.Window("k", order_by="t", last=9), top=mr.Max("x"))
    sql = (
        "select max(x) over (partition by k order by t rows 8 preceding) top from events order by t"
    )
    wanted = duckdb.connect().register("events", table).sql(sql).fetchnumpy()["top"]
    assert np.array_equal(scanned.sort("t").to_numpy()["top"], wanted)
