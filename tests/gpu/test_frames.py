"""Frames whose mappers fold on a GPU, against the same Frames on the CPU."""

import datetime as dt
import math
import operator

import numpy as np
import pyarrow as pa
import pytest

import mrframe as mr
from mrframe.kernels.cuda.stores import DeviceStore
from tests.gpu.catalogue import AFFINE
from tests.support import close, frame_of, rows

pytestmark = pytest.mark.usefixtures("cp", "in_process")

AGGREGATES = {
    "n": mr.Count(),
    "present": mr.Count("x"),
    "var": mr.Var("x"),
    "exact": mr.Sum("x", exact=True),
    "latest": mr.Max("day"),
    "in_order": AFFINE.on("i"),
}


def table(size, keys=40, seed=0):
    rng = np.random.default_rng(seed)
    names = np.array([None, *(f"key {k}" for k in range(keys))], object)
    return pa.table(
        {
            "key": names[rng.integers(0, len(names), size)],
            "x": pa.array(rng.normal(size=size) * 1e3, mask=rng.random(size) < 0.2),
            "i": rng.integers(-99, 99, size),
            "day": [dt.date(2000, 1, 1) + dt.timedelta(int(d)) for d in rng.integers(0, 999, size)],
        }
    )


def in_batches(*tables):
    """One mapper, that gets these one after another."""
    return mr.from_arrow(pa.concat_tables(tables), partitions=1)


def test_by_key_and_in_all():
    frame = frame_of(table(1500), table(0), table(300, 90, 1))
    on_gpu = frame.with_options(device="cuda")
    keyed = on_gpu.reduce_by_key("key", **AGGREGATES)
    assert "var = Var(x): folded on a GPU" in keyed.explain()
    got, expected = rows(keyed), rows(frame.reduce_by_key("key", **AGGREGATES))
    assert close(got, expected)
    assert [row[4] for row in got] == [row[4] for row in expected]
    assert close(on_gpu.reduce(**AGGREGATES), frame.reduce(**AGGREGATES))


@pytest.mark.parametrize(("limit", "flushes"), [("2GB", False), ("1MiB", True)])
def test_states_stay_on_the_device_until_the_budget_is_used(monkeypatch, limit, flushes):
    calls = []

    def noting(method):
        return lambda *arguments: calls.append(method.__name__) or method(*arguments)

    for method in DeviceStore.fold, DeviceStore.packed:
        monkeypatch.setattr(DeviceStore, method.__name__, noting(method))
    mr.init(workers=0, memory_limit=limit)
    frame = in_batches(*(table(40_000, 3000 * k, k) for k in (1, 2, 9)))
    got = rows(frame.with_options(device="cuda").reduce_by_key("key", v=AFFINE.on("i")))
    assert calls.count("fold") >= 3
    assert (calls.count("packed") > 1) == flushes
    assert got == rows(frame.reduce_by_key("key", v=AFFINE.on("i")))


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
