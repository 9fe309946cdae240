"""A Frame's keyed reductions, against DuckDB and against the uncompiled monoids."""

import operator
import uuid
from collections import Counter
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from mrframe.io import memory
from mrframe.operators import combiner, reducer
from tests.support import close, frame_of, rows

pytestmark = pytest.mark.usefixtures("in_process")

AGGREGATES = {
    "count(*)": mr.Count(),
    "count(x)": mr.Count("x"),
    "coalesce(sum(i), 0)::bigint": mr.Sum("i"),
    "coalesce(sum(x), 0)": mr.Sum("x"),
    "min(x)": mr.Min("x"),
    "max(i)": mr.Max("i"),
    "max(text)": mr.Max("text"),
    "avg(i)": mr.Mean("i"),
    "var_samp(x)": mr.Var("x"),
    "stddev_pop(x)": mr.Std("x", ddof=0),
}
CONCAT = mr.Monoid("", operator.add, lift=lambda value: f"{value},")
LAST = mr.Monoid(-1, lambda a, b: a if b < 0 else b, compiled=True)


def random_table(seed, size, distinct):
    rng = np.random.default_rng(seed)

    def holed(values):
        return pa.array(values, mask=rng.random(size) < rng.choice([0, 0.2]))

    return pa.table(
        {
            "dense": holed(rng.integers(0, distinct, size, dtype=np.int32)),
            "sparse": holed(rng.integers(0, distinct, size) * 0x1234567_89AB),
            "text": holed(
                np.array([f"{n}" * (n % 9) for n in rng.integers(0, distinct, size)], str)
            ),
            "flag": holed(rng.random(size) < 0.5),
            "i": holed(rng.integers(-(10**12), 10**12, size)),
            "x": holed(rng.normal(100, 10, size)),
        }
    )


@pytest.fixture
def small_batches(monkeypatch):
    """So that a few hundred rows reach every path: many batches, bypassing, several passes."""
    monkeypatch.setattr(memory, "BATCH_ROWS", 37)
    monkeypatch.setattr(combiner, "TRIAL_ROWS", 30)
    monkeypatch.setattr(reducer, "PASS_ROWS", 50)


@given(
    seed=st.integers(0, 2**32),
    size=st.sampled_from([0, 1, 30, 500]),
    distinct=st.sampled_from([1, 7, 200, 100_000]),
    keys=st.lists(st.sampled_from(["dense", "sparse", "text", "flag"]), min_size=1, unique=True),
    mappers=st.integers(1, 5),
    reducers=st.sampled_from([None, 1, 3]),
    compiled_only=st.booleans(),
)
def test_agrees_with_duckdb_under_any_split(
    small_batches, seed, size, distinct, keys, mappers, reducers, compiled_only
):
    table = random_table(seed, size, distinct)
    aggregates = dict(list(AGGREGATES.items())[:6]) if compiled_only else AGGREGATES
    frame = mr.from_arrow(table, partitions=mappers).with_options(partitions=reducers)
    sql = f"select {', '.join([*keys, *aggregates])} from t group by all"
    oracle = duckdb.connect()
    oracle.register("t", table)
    assert close(
        rows(frame.reduce_by_key(keys, **aggregates)), rows(oracle.sql(sql).to_arrow_table())
    )
    total = oracle.sql(f"select {', '.join(aggregates)} from t").fetchall()[0]
    assert close(tuple(frame.reduce(**aggregates).values()), total)


@given(st.integers(0, 2**32), st.integers(1, 5))
def test_compiled_built_ins_agree_with_their_python_definitions(seed, mappers):
    table = random_table(seed, 100, 4)
    result = mr.from_arrow(table, partitions=mappers).reduce_by_key("dense", **AGGREGATES)
    for key, *values in rows(result):
        group = [row for row in table.to_pylist() if row["dense"] == key]
        expected = [
            m.reduce(row[m.columns[0]] if m.columns else row for row in group)
            for m in AGGREGATES.values()
        ]
        assert close(values, expected)


@pytest.mark.parametrize("mappers", [1, 4])
@pytest.mark.parametrize("distinct", [5, 30_000])
def test_order_is_kept_through_flushes_and_bypassing(small_batches, monkeypatch, mappers, distinct):
    monkeypatch.setattr(memory, "BATCH_ROWS", 1000)
    mr.init(workers=0, memory_limit="1MiB")
    keys = np.random.default_rng(0).integers(0, distinct, 40_000).tolist()
    frame = mr.from_arrow({"k": keys, "v": range(len(keys))}, partitions=mappers)
    frame, expected = frame.with_options(partitions=3), {}
    for value, key in enumerate(keys):
        expected.setdefault(key, []).append(value)
    assert dict(rows(frame.reduce_by_key("k", v=LAST.on("v")))) == {
        k: v[-1] for k, v in expected.items()
    }
    assert (mr.last_report().records_shuffled > 39_000) == (distinct > 5)
    joined = {key: CONCAT.reduce(values) for key, values in expected.items()}
    assert dict(rows(frame.reduce_by_key("k", v=CONCAT.on("v")))) == joined


def test_a_hot_key_is_combined_before_the_shuffle():
    parts = ({"k": ["hot"] * 100_000 + [f"own {i}"]} for i in range(8))
    result = dict(rows(frame_of(*parts).reduce_by_key("k", n=mr.Count())))
    assert result["hot"] == 800_000 and len(result) == 9
    assert mr.last_report().records_shuffled == 16


def test_a_mutable_identity_is_never_shared():
    identity = []
    gather = mr.Monoid(identity, operator.iadd, lift=lambda value: [value])
    frame = frame_of({"k": ["p", "q"], "v": [1, 2]}, {"k": ["p"], "v": [3]})
    assert rows(frame.reduce_by_key("k", v=gather.on("v"))) == [("p", [1, 3]), ("q", [2])]
    assert identity == []


@dataclass
class Pair:
    n: int
    label: str


@pytest.mark.parametrize(
    ("finalize", "expected"),
    [
        (set, [1, 2]),
        (Counter, [(2, 2), (1, 1)]),
        (lambda values: Pair(len(values), "x"), {"n": 3, "label": "x"}),
        (lambda values: {"first": values[0]}, {"first": 2}),
        (np.array, [2, 1, 2]),
    ],
)
def test_python_results_become_columns(finalize, expected):
    monoid = mr.Monoid([], operator.iadd, lift=lambda value: [value], finalize=finalize)
    frame = mr.from_arrow({"k": [0, 0, 0], "v": [2, 1, 2]}, partitions=2).with_options(partitions=3)
    assert rows(frame.reduce_by_key("k", r=monoid.on("v"))) == [(0, expected)]


def test_a_result_that_no_column_can_hold_is_an_error():
    monoid = mr.Monoid(0, max, finalize=lambda _: object(), name="Odd").on("k")
    with pytest.raises(mr.UsageError, match=r"no column can hold the results of Odd\(k\)"):
        mr.from_arrow({"k": [1]}).reduce_by_key("k", r=monoid).to_arrow()


def test_a_type_that_widens_late_in_one_mapper(monkeypatch):
    monkeypatch.setattr(memory, "BATCH_ROWS", 1)
    values = mr.from_arrow({"i": [0, 1, 2]}).map_batches(
        lambda t: {"v": [[1, 2.5, None][t["i"][0].as_py()]]}
    )
    assert values.reduce(s=mr.Sum("v"), n=mr.Count()) == {"s": 3.5, "n": 3}
    assert mr.last_report().retries == 1


def test_the_users_partitioner_places_the_keys():
    frame = mr.from_arrow({"k": [*range(12)] * 2}, partitions=3).with_options(
        partitions=3, partitioner=lambda keys, n: keys["k"].to_numpy() // 4 % n
    )
    parts = frame.reduce_by_key("k").records("k").map_partitions(lambda part: [sorted(part)])
    assert parts.collect() == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ([0, 2], r"in range\(2\), not 2"),
        ([0, -1], "not -1"),
        ([0], "each of 2 keys"),
        ([0.0, 1.0], "integers"),
        (pa.array([0, None]), "no nulls"),
    ],
)
def test_the_users_partitioner_is_checked(answer, message):
    frame = mr.from_arrow({"k": [1, 2]}).with_options(partitions=2, partitioner=lambda *_: answer)
    with pytest.raises(mr.UsageError, match=message):
        frame.reduce_by_key("k").to_arrow()


def test_a_stage_that_runs_again_finds_its_shards_as_they_were():
    sizes = (
        mr.from_items([("a", 1)] * 4, partitions=2).group_by_key().map(lambda pair: len(pair[1]))
    )
    assert sizes.to_frame("n").reduce(n=mr.Sum("n"), two_passes=mr.Histogram("n"))["n"] == 4


def test_a_state_that_is_a_dict_becomes_a_map():
    seen = mr.Monoid({}, operator.or_, lift=lambda word: {word: 1}).on("x")
    frame = mr.from_arrow({"k": [1, 2], "x": ["a", "b"]}).with_options(partitions=5)
    assert rows(frame.reduce_by_key("k", d=seen)) == [(1, [("a", 1)]), (2, [("b", 1)])]


def test_uuids_are_keys():
    ids = [uuid.UUID(int=1), None, uuid.UUID(int=1)]
    frame = mr.from_arrow({"k": pa.array([i and i.bytes for i in ids], pa.uuid())}, partitions=2)
    assert rows(frame.reduce_by_key("k", n=mr.Count())) == [(None, 1), (ids[0], 2)]
