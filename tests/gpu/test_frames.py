"""Frames whose mappers fold on a GPU, against the monoids' definitions."""

import math
import operator
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest

import mrframe as mr
from mrframe.kernels.cuda.buffers import DeviceBuffer
from tests.support import close, frame_of, rows

pytestmark = pytest.mark.usefixtures("cp", "in_process")

AGGREGATES = {
    "n": mr.Count(),
    "present": mr.Count("x"),
    "var": mr.Var("x"),
    "exact": mr.Sum("x", exact=True),
    "latest": mr.Max("day"),
    "in_order": mr.Last("i"),
}


def table(size, keys=40, seed=0):
    rng = np.random.default_rng(seed)
    names = np.array([None, *(f"key {k}" for k in range(keys))], object)
    return pa.table(
        {
            "key": pa.array(names[rng.integers(0, len(names), size)], pa.string()),
            "x": pa.array(rng.normal(size=size) * 1e3, mask=rng.random(size) < 0.2),
            "i": rng.integers(-99, 99, size),
            "day": pa.array(rng.integers(0, 999, size, np.int32), pa.date32()),
        }
    )


def defined(records, monoid):
    return monoid.reduce(record[(*monoid.columns, "i")[0]] for record in records)


def by_key(data, monoids):
    groups = defaultdict(list)
    for record in data.to_pylist():
        groups[record["key"]].append(record)
    found = ((key, *(defined(group, m) for m in monoids)) for key, group in groups.items())
    return sorted(found, key=repr)


def test_by_key_and_in_all():
    parts = table(1500), table(0), table(300, 90, 1)
    data, frame = pa.concat_tables(parts), frame_of(*parts).with_options(device="cuda")
    keyed = frame.reduce_by_key("key", **AGGREGATES)
    assert "var = Var(x): folded on a GPU" in keyed.explain()
    assert close(rows(keyed), by_key(data, AGGREGATES.values()))
    totals = {name: defined(data.to_pylist(), monoid) for name, monoid in AGGREGATES.items()}
    assert close(frame.reduce(**AGGREGATES), totals)


@pytest.mark.parametrize(("limit", "flushes"), [("2GB", False), ("1MiB", True)])
def test_states_stay_on_the_device_until_the_budget_is_used(monkeypatch, limit, flushes):
    calls = []

    def noting(method):
        return lambda *arguments: calls.append(method.__name__) or method(*arguments)

    for method in DeviceBuffer.fold, DeviceBuffer.packed:
        monkeypatch.setattr(DeviceBuffer, method.__name__, noting(method))
    mr.init(workers=0, memory_limit=limit)
    data = pa.concat_tables(table(20_000, 9000 * k, k) for k in (1, 2, 3))
    frame = mr.from_arrow(data, partitions=1).with_options(device="cuda")
    got = rows(frame.reduce_by_key("key", last=mr.Last("i")))
    assert calls.count("fold") >= 3
    assert (calls.count("packed") > 1) == flushes
    assert got == by_key(data, [mr.Last("i")])


def test_exact_sums_by_key_lose_nothing_on_their_way_to_the_reducers():
    most, inf = np.finfo(float).max, math.inf
    first = {0: [most] * 5, 1: [-most, -most, 5e-324], 2: [inf], 3: [1e16, 1.0], 4: [math.nan]}
    second = {0: [-most] * 4, 1: [most, most], 2: [1.0], 3: [-1e16, 1.0], 4: [1.0]}
    parts = [
        {"key": [k for k in part for _ in part[k]], "x": [x for xs in part.values() for x in xs]}
        for part in (first, second)
    ]
    sums = frame_of(*parts).with_options(device="cuda").reduce_by_key("key", x=AGGREGATES["exact"])
    assert str(rows(sums)) == str(
        [(0, float(most)), (1, 5e-324), (2, inf), (3, 2.0), (4, math.nan)]
    )


def test_a_histogram_s_first_pass_and_its_counts():
    data = table(3000)
    found = mr.from_arrow(data).with_options(device="cuda").reduce(h=mr.Histogram("x", bins=4))["h"]
    counts, edges = np.histogram(data["x"].drop_null().to_numpy(), 4)
    assert (found.counts.tolist(), found.edges.tolist()) == (counts.tolist(), edges.tolist())


@pytest.mark.parametrize(
    "monoid",
    [mr.Median("x"), mr.Min("key"), mr.Sum("vector"), mr.Monoid(0, operator.add).on("x")],
    ids=repr,
)
def test_what_a_gpu_cannot_fold_is_refused_when_the_plan_is_made(monoid):
    frame = mr.from_arrow({"key": ["a"], "x": [1.0], "vector": [[1.0, 2.0]]})
    with pytest.raises(mr.CompileError, match="cannot run on a GPU"):
        frame.with_options(device="cuda").reduce_by_key("key", result=monoid)
