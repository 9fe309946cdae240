"""Exact sums have the bits of the true sum, rounded once, by every path."""

import math
import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mrframe as mr
from mrframe.algebra import exact
from mrframe.kernels.folding import ragged
from tests.support import examples, rows

pytestmark = pytest.mark.usefixtures("in_process")

LARGEST, TINY, INF = sys.float_info.max, 5e-324, math.inf


def true_sum(values):
    if not all(map(math.isfinite, values)):
        return sum(value for value in values if not math.isfinite(value))
    total = sum(map(Fraction, values))
    try:
        return float(total)
    except OverflowError:
        return INF if total > 0 else -INF


def every_way(values, partitions):
    array = np.array(values, float)
    frame = mr.from_numpy({"k": np.zeros(len(array), int), "x": array}, partitions=partitions)
    monoid = mr.Sum("x", exact=True)
    yield mr.arrays.reduce(array, method="exact")
    yield mr.arrays.reduce(np.stack([array, array]), method="exact", axis=1)[1]
    yield mr.Sum(exact=True).reduce(values)
    yield frame.reduce(s=monoid)["s"]
    yield rows(frame.reduce_by_key("k", s=monoid))[0][1]
    yield frame.scan(s=monoid).to_arrow()["s"][-1].as_py()


def check(values, partitions=3):
    assert {float(total).hex() for total in every_way(values, partitions)} == {
        true_sum(values).hex()
    }


@pytest.mark.parametrize(
    "values",
    [
        [1e16, 1.0, -1e16, 1.0],
        [1.0, 2.0**-53],  # a tie, to even
        [1.0, 2.0**-53, TINY],  # and just past it
        [1.0 + 2.0**-52, 2.0**-53],
        [-1.0, -(2.0**-53), -TINY],
        [1.0, -TINY],
        [TINY, TINY, sys.float_info.min, -TINY],
        [LARGEST, LARGEST, -LARGEST],
        [LARGEST, 2.0**970],
        [LARGEST, 2.0**970, -TINY],
        [-LARGEST] * 3,
        [INF, -LARGEST, 1.0],
        [-INF, 1.0, INF],
        [math.nan, 1.0],
        [0.0, -0.0],
    ],
    ids=str,
)
def test_hard_cases(values):
    for partitions in (1, len(values)):
        check(values, partitions)


@settings(max_examples=examples(100))
@given(st.lists(st.floats(), min_size=1, max_size=12), st.integers(1, 4), st.booleans())
def test_any_floats(values, partitions, cancel):
    check([*values, *(-v for v in values[1:] if cancel)], partitions)


@pytest.mark.parametrize("spread", [0, 10, 100, 690])
def test_long_arrays_equal_fsum(monkeypatch, spread):
    monkeypatch.setattr(ragged, "MIN_SPILLS", 100)
    rng = np.random.default_rng(spread)
    values = rng.normal(size=5000) * np.exp(rng.uniform(-spread, spread, 5000))
    assert true_sum(values) == math.fsum(values)
    check(values.tolist())
    check([*values, *-values[:0:-1], LARGEST, *[-LARGEST] * 100, *[LARGEST] * 99])
    check([*values, INF, *values])
    singles = np.float32(np.clip(values, -1e38, 1e38))
    assert mr.arrays.reduce(singles, method="exact") == math.fsum(singles)


def test_carries_move_before_a_limb_can_overflow():
    total = np.zeros(exact.SIZE, np.int64)
    exact.add_float(total, LARGEST / 2**200)
    for _ in range(100):
        total = exact.merge(total, total.copy())
    assert exact.sum_of(total.tolist()) == LARGEST / 2**100


def test_no_order_or_split_changes_a_bit():
    rng = np.random.default_rng(0)
    k, x = (
        rng.integers(0, 300, 20_000),
        rng.normal(size=20_000) * 10.0 ** rng.integers(-30, 30, 20_000),
    )
    expected = [(key, s := math.fsum(x[k == key]), s / sum(k == key)) for key in range(300)]
    for partitions in (1, 2, 7):
        order = rng.permutation(len(k))
        frame = mr.from_numpy({"k": k[order], "x": x[order]}, partitions=partitions)
        result = frame.reduce_by_key("k", s=mr.Sum("x", exact=True), m=mr.Mean("x", exact=True))
        assert sorted(rows(result)) == expected


def test_python_integers_stay_integers():
    assert repr(mr.Sum(exact=True).reduce([10**30, -1, np.int8(3)])) == repr(10**30 + 2)


def test_all_reduce_gives_the_same_bits_for_any_number_of_ranks(ray_session):
    values = [1e16, 1.0, -1e16]
    with mr.Group(3) as group:
        sums = group.run(
            lambda comm: comm.all_reduce(np.full(5, values[comm.rank]), op=mr.Sum(exact=True))
        )
    assert np.array_equal(sums, np.ones((3, 5)))
