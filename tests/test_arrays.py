import math
import operator
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import mrframe as mr
from mrframe import arrays
from tests.support import close

CONCAT = mr.Monoid("", operator.add)
AFFINE = mr.Monoid((1.0, 0.0), lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1]), compiled=True)
SCANS = ["left", "pairwise", "blelloch", "hillis_steele"]
OPTIONAL_TEXT = np.dtypes.StringDType(na_object=None)
rng = np.random.default_rng(0)


def objects(*items):
    return np.fromiter(items, object)


def test_the_left_fold_is_strict():
    def left(values, dtype, op="sum"):
        result = arrays.reduce(np.array(values, dtype), op, method="left")
        assert result.dtype == dtype
        return result

    assert (left([1e8, -1e8, 1, 1], np.float32), left([1e8, 1, 1, -1e8], np.float32)) == (2, 0)
    assert str(left([-0.0], np.float64)) == "-0.0"
    assert left([65536, 65536, 3], np.int32, "prod") == 0
    assert left([2048, 1, 1], np.float16) == 2048
    assert left([], np.int8) == 0
    values = rng.normal(size=300_000)
    assert left(values, np.float64) == reduce(operator.add, values.tolist())
    with pytest.raises(mr.UsageError, match="bool has no sum"):
        left([True], np.bool_)


@pytest.mark.parametrize("method", ["tree", "left"])
def test_max_propagates_nan_and_orders_the_zeros(method):
    assert math.isnan(arrays.reduce([1, math.nan, 3], "max", method=method))
    for zeros in [-0.0, 0.0], [0.0, -0.0], [-0.0] * 3000 + [0.0] + [-0.0] * 3000:
        assert str(arrays.reduce(zeros, "max", method=method)) == "0.0"
        assert str(arrays.reduce(zeros, "min", method=method)) == "-0.0"


@pytest.mark.parametrize("place", [0, 17, 1023, 2047])
def test_one_nan_or_zero_decides_wherever_it_is_in_the_tree(place):
    def extremes(background, odd_one):
        x = np.full(2048, background)
        x[place] = odd_one
        return [str(arrays.reduce(x, op)) for op in ("min", mr.Min(), "max", mr.Max())]

    assert extremes(1.0, math.nan) == extremes(-0.0, math.nan) == ["nan"] * 4
    assert extremes(0.0, -0.0) == extremes(-0.0, 0.0) == ["-0.0", "-0.0", "0.0", "0.0"]
    assert extremes(1.0, 2.0) == extremes(2.0, 1.0) == ["1.0", "1.0", "2.0", "2.0"]


def by_halves(values, commutative):
    while len(values) > 1:
        rest = len(values) - len(values) // 2
        left, right = (values[:rest], values[rest:]) if commutative else (values[::2], values[1::2])
        values = [*map(operator.add, left, right), *left[len(right) :]]
    return values[0]


@pytest.mark.parametrize("commutative", [True, False])
@pytest.mark.parametrize("size", [1, 7, 1023, 1024, 1025, 5000])
def test_the_tree_has_the_shape_that_is_documented(size, commutative):
    x = rng.normal(size=size) * 10.0 ** rng.integers(-8, 8, size)
    blocks = [by_halves(list(x[i : i + 1024]), commutative) for i in range(0, size, 1024)]
    for compiled in True, False:
        add = mr.Monoid(0.0, operator.add, commutative=commutative, compiled=compiled)
        assert arrays.reduce(x, add) == by_halves(blocks, commutative)
    assert arrays.reduce(np.stack([x, x], axis=1), axis=0)[1] == arrays.reduce(x)


def test_the_sums_rank_by_their_error():
    rng = np.random.default_rng(0)  # the order holds for most data, not for all
    x = rng.normal(size=100_000) * 10.0 ** rng.integers(0, 12, 100_000)
    x = np.concatenate([x, [1 / 3], -rng.permutation(x)])
    errors = {
        method: abs(arrays.reduce(x, method=method) - 1 / 3)
        for method in ("exact", "kahan", "tree", "left")
    }
    assert errors["exact"] == 0 <= errors["kahan"] < 1e-12 < errors["tree"] < errors["left"]


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int64, np.float16, np.float32])
@pytest.mark.parametrize("op", ["sum", "prod", "min", "max", "mean"])
def test_names_follow_numpys_types_and_axes(op, dtype):
    x = rng.integers(0, 2 if np.dtype(dtype).kind == "f" else 200, (3, 4, 5)).astype(dtype)
    for axis in None, 0, -1, (0, 2):
        for keepdims in False, True:
            expected = getattr(np, op)(x, axis=axis, keepdims=keepdims)
            result = arrays.reduce(x, op, axis=axis, keepdims=keepdims)
            np.testing.assert_allclose(result, expected, rtol=1e-3 * (op == "mean"), strict=True)


def test_reducing_nothing_gives_the_identity():
    assert [arrays.reduce([], op) for op in ("sum", "prod", "min")] == [0, 1, math.inf]
    assert arrays.reduce(np.empty((0, 2)), axis=0).tolist() == [0, 0]
    assert arrays.reduce(np.empty((0, 2)), axis=1).shape == arrays.scan([]).shape == (0,)
    assert arrays.reduce([], mr.Var()) is None and arrays.reduce([], method="exact") == 0


def test_the_catalogue_over_arrays():
    x = rng.normal(size=(3, 3000))
    assert close(arrays.reduce(x, mr.Var()), x.var(ddof=1))
    assert close(arrays.reduce(x, mr.Median(), axis=1), np.median(x, axis=1))
    assert arrays.reduce(x, mr.ArgMax(), axis=1).tolist() == x.argmax(axis=1).tolist()
    assert close(arrays.reduce(x, mr.TopK(k=2), axis=1), -np.sort(-x)[:, :2])
    assert close(arrays.reduce((x[0], x[1]), mr.Correlation()), np.corrcoef(x[:2])[0, 1])
    assert arrays.reduce(x, mr.Histogram(bins=7)).counts.tolist() == np.histogram(x, 7)[0].tolist()
    assert arrays.reduce(x, mr.compose(mr.Min(), mr.Max())) == (x.min(), x.max())
    assert close(arrays.reduce(x, "mean", method="kahan", axis=1), x.mean(axis=1))
    assert arrays.reduce(list("abc") * 700, CONCAT) == "abc" * 700
    with pytest.raises(mr.NumericError):
        arrays.reduce([2**62] * 2, method="exact")


@pytest.mark.parametrize("method", SCANS)
def test_every_scan_keeps_order_at_every_length(method):
    for size in range(20):
        letters = np.array(list("abcdefghijklmnopqrst"[:size]), str)
        running = list(accumulate(letters.tolist(), initial=""))
        assert arrays.scan(letters, CONCAT, method=method).tolist() == running[1:]
        assert arrays.scan(letters, CONCAT, method=method, exclusive=True).tolist() == running[:-1]


@pytest.mark.parametrize("method", SCANS)
def test_a_linear_recurrence_is_a_scan(method):
    inputs = rng.normal(size=1000)
    states = arrays.scan((np.full(1000, 0.9), inputs), AFFINE, method=method)
    np.testing.assert_allclose(states[:, 1], lfilter([1], [1, -0.9], inputs), atol=1e-12)


@pytest.mark.parametrize("method", SCANS)
def test_scans_along_an_axis(method):
    x = rng.integers(-9, 9, (3, 4, 5), dtype=np.int32)
    for axis in None, 0, 1, -1:
        np.testing.assert_array_equal(
            arrays.scan(x, axis=axis, method=method), x.cumsum(axis), strict=True
        )
    assert close(arrays.scan([1, 3, 8], mr.Var(), method=method), [math.nan, 2.0, 13.0])
    assert arrays.scan([1, 3], mr.Collect(), method=method).tolist() == [[1], [1, 3]]


@given(st.lists(st.integers(0, 4), max_size=8))
def test_segments(sizes):
    offsets = np.cumsum([0, *sizes])
    x = np.random.default_rng(sizes).integers(-9, 9, offsets[-1]) * 1.0
    parts = [x[start:stop].tolist() for start, stop in pairwise(offsets)]
    assert arrays.segmented_reduce(x, offsets).tolist() == [sum(part) for part in parts]
    assert arrays.segmented_reduce(x, offsets, "max").tolist() == [
        max(p, default=-math.inf) for p in parts
    ]
    assert close(
        arrays.segmented_reduce(x, offsets, mr.Median()), [np.median(p or math.nan) for p in parts]
    )
    assert arrays.segmented_reduce(x.astype(str), offsets, CONCAT).tolist() == [
        "".join(map(str, p)) for p in parts
    ]
    heads = np.isin(np.arange(len(x)), offsets)
    assert arrays.segmented_reduce(x, heads=heads).tolist() == [sum(part) for part in parts if part]
    running = arrays.segmented_scan(x, offsets)
    assert running.tolist() == [total for part in parts for total in accumulate(part)]
    assert arrays.segmented_scan(x, heads=heads, exclusive=True).tolist() == (running - x).tolist()
    assert (
        arrays.expand(range(len(sizes)), offsets=offsets).tolist()
        == np.arange(len(sizes)).repeat(sizes).tolist()
    )


@pytest.mark.parametrize(
    "keys",
    [
        rng.integers(-128, 128, 999).astype(np.int8),
        rng.integers(0, 50, 999).astype(np.uint64) * 3 + 2**63,
        rng.random(999) < 0.5,
        rng.choice([0.0, -0.0, 1.5, math.nan, -math.inf], 999),
        rng.choice(["b", "", "a"], 999),
        rng.choice(np.array(["2024-01-01", "NaT", "1960-01-01"], "M8[s]"), 999),
        np.array([], int),
    ],
    ids=lambda keys: str(keys.dtype),
)
def test_every_strategy_gives_the_same_bits(keys):
    x = rng.normal(size=len(keys))
    distinct, ids = np.unique(keys, return_inverse=True)
    for strategy in ["auto", "hash", "sort", *["dense"] * (keys.dtype.kind in "iub")]:
        found, sums = arrays.reduce_by_key(keys, x, strategy=strategy)
        np.testing.assert_array_equal(found, distinct, strict=True)
        assert sums.tolist() == np.bincount(ids, x).tolist()
        best = arrays.reduce_by_key(keys, x, mr.ArgMax(), strategy=strategy)[1]
        assert best.tolist() == [np.where(ids == i, x, -9).argmax() for i in range(len(distinct))]


def test_expand():
    x = np.array([1.0, 3.0])
    assert (x * arrays.expand(1 / arrays.reduce(x), x.shape)).tolist() == [0.25, 0.75]
    assert (
        arrays.expand(x, (2, 2), axis=1).tolist()
        == arrays.expand(x[:, None], (2, 2)).tolist()
        == [[1, 1], [3, 3]]
    )


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: arrays.expand([1, 2], (3,)), "only scalars and axes of size 1 grow"),
        (lambda: arrays.expand([1, 2], (2, 2)), "only scalars and axes of size 1 grow"),
        (lambda: arrays.expand(1, 2.5), "a shape is made of integers"),
        (lambda: arrays.expand(np.ma.array([1], mask=True), 3), "mask would be ignored"),
        (lambda: arrays.reduce(objects([1, 2], [3]), mr.Sum()), "unequal lengths: 1 and 2"),
        (lambda: arrays.reduce_by_key(np.array(["\ud800"]), [1]), "surrogates not allowed"),
        (lambda: arrays.reduce_by_key(np.array(["a", None], OPTIONAL_TEXT), [1, 2]), "missing"),
        (lambda: arrays.reduce([1], "total"), "op must be"),
        (lambda: arrays.reduce([1], method="quick"), "method must be"),
        (lambda: arrays.reduce([1.0], "max", method="exact"), "is for op='sum'"),
        (lambda: arrays.reduce([1], axis=1), "cannot use axis=1"),
        (lambda: arrays.reduce(["a"]), "takes booleans, integers or floats"),
        (lambda: arrays.reduce(np.ma.array([1], mask=True)), "mask would be ignored"),
        (lambda: arrays.reduce(([1], [1, 2]), AFFINE), "shapes differ"),
        (lambda: arrays.segmented_reduce([1, 2], [0, 3]), "offsets must rise"),
        (lambda: arrays.segmented_reduce([1, 2], [0, 2, 1, 2]), "offsets must rise"),
        (lambda: arrays.segmented_reduce([1, 2], [True, False]), "pass heads="),
        (lambda: arrays.segmented_scan([1, 2], heads=[True]), "a flag for each"),
        (lambda: arrays.reduce_by_key([1], [1, 2]), "the keys have shape"),
        (lambda: arrays.reduce_by_key([0, 2**40], [1, 2], strategy="dense"), "needs integer keys"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(mr.UsageError, match=message):
        misuse()


def test_objects_and_missing_values():
    assert arrays.reduce(np.array([{"a": 1}, {"b": 2}]), mr.Monoid({}, operator.ior)) == {
        "a": 1,
        "b": 2,
    }
    assert arrays.scan([2**62, 2**62 + 1], mr.Monoid(0, operator.add)).tolist() == [
        2**62,
        2**63 + 1,
    ]
    for copies in 3, 1024:
        assert arrays.reduce(np.array([5, None] * copies), mr.Min()) == 5
    for keys in np.array(["b", "a"], object), np.array(["2024-02", "2024-01"], "M8[M]"):
        assert arrays.reduce_by_key(keys, [1, 2])[1].tolist() == [2, 1]


def test_vectors_among_objects_add_coordinate_by_coordinate():
    x = objects([1.0, 2.0], np.array([3.0, 4.0]), [5.0, 6.0])
    assert arrays.reduce(x, mr.Sum()).tolist() == [9, 12]
    assert arrays.scan(x, mr.Sum()).tolist() == [[1, 2], [4, 6], [9, 12]]
    assert arrays.reduce_by_key([0, 1, 0], x, mr.Sum())[1].tolist() == [[6, 8], [3, 4]]
