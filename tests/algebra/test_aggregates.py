"""The built-ins: their laws, and their answers through the engine."""

import datetime as dt
import math
import statistics
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from tests.support import close, frame_of, rows

pytestmark = pytest.mark.usefixtures("in_process")

NAN, INF = math.nan, math.inf
BUILT_INS = [
    mr.Count(),
    mr.Sum(),
    mr.Min(),
    mr.Max(),
    mr.Mean(),
    mr.Var(),
    mr.Std(ddof=0),
    mr.Histogram(bins=3),
]


def reduced(monoid, *parts, type=None):
    """Over a column in these partitions; by key too, which must agree."""
    frame = frame_of(*({"k": [0] * len(part), "x": pa.array(part, type)} for part in parts))
    total = frame.reduce(r=monoid.on("x"))["r"]
    for _, keyed in rows(frame.reduce_by_key("k", r=monoid.on("x"))):
        assert close(total._asdict() if hasattr(total, "_asdict") else total, keyed)
    return total


@pytest.mark.parametrize("monoid", BUILT_INS, ids=str)
@given(
    st.lists(
        st.integers(-99, 99) | st.floats(-1e9, 1e9).map(lambda x: round(x, 3)),
        min_size=1,
        max_size=3,
    )
)
def test_laws(monoid, samples):
    mr.check_laws(monoid, samples)


@pytest.mark.parametrize("type", [pa.int32(), pa.int64(), pa.uint64(), pa.float64()], ids=str)
@pytest.mark.parametrize("monoid", BUILT_INS[1:-1], ids=str)
def test_laws_once_typed(monoid, type):
    large = 2**62 + 5 if type.bit_width == 64 and pa.types.is_integer(type) else 7
    mr.check_laws(monoid._bind([type]).monoid, [0, 1, 3, large])


def test_narrow_integers_widen():
    assert reduced(mr.Sum(), [2 * 10**9], [2 * 10**9], type=pa.int32()) == 4 * 10**9
    assert reduced(mr.Sum(), [True, False], [True, None]) == 2
    assert reduced(mr.Var(), [True], [False]) == 0.5
    assert reduced(mr.Histogram(bins=2), [True, True], [False]).counts.tolist() == [1, 2]
    assert reduced(mr.Sum(), [2.0**24, 1], [1], type=pa.float32()) == 2**24 + 2


@pytest.mark.parametrize(
    ("parts", "type"),
    [
        ([[2**62, 2**62], [2**62]], pa.int64()),
        ([[-(2**63)], [-1]], pa.int64()),
        ([[2**64 - 1], [1]], pa.uint64()),
    ],
)
def test_a_sum_that_does_not_fit_raises(parts, type):
    with pytest.raises(mr.NumericError, match=r"Sum\(x\).*overflows"):
        reduced(mr.Sum(), *parts, type=type)


def test_a_sum_that_fits_is_exact_whatever_it_passes_through():
    top = 2**63 - 1
    assert reduced(mr.Sum(), [top, top, top], [-top, -top]) == top
    assert reduced(mr.Sum(), [-top], [-1]) == -(2**63)
    assert reduced(mr.Sum(), [2**63], [2**63 - 1], type=pa.uint64()) == 2**64 - 1


def test_a_narrow_sum_raises_before_it_could_wrap():
    add = mr.Sum()._bind([pa.int32()]).monoid.combine
    with pytest.raises(mr.NumericError):
        add(2**61, 2**61)


@pytest.mark.parametrize(
    "type",
    [pa.decimal64(18, 2), pa.decimal128(18, 2), pa.decimal128(38, 2), pa.decimal256(50, 2)],
    ids=str,
)
def test_decimals_are_exact(type):
    large = Decimal("9" * min(type.precision - 2, 33) + ".99")
    values = [large.copy_negate()] * 20 + [Decimal("0.01")]
    cents = sum(int(str(value).replace(".", "")) for value in values)
    assert reduced(mr.Sum(), values[:7], values[7:], type=type) == Decimal(f"{cents}e-2")
    assert reduced(mr.Min(), values, [None], type=type) == values[0]
    assert reduced(mr.Mean(), [Decimal("1.25")], [Decimal("2.75")], type=type) == 2


def test_variance_is_stable():
    assert reduced(mr.Var(), [1e9 + 4, 1e9 + 7], [1e9 + 13, 1e9 + 16]) == 30
    assert reduced(mr.Var(), [0.1] * 4, [0.1] * 5) == 0
    assert reduced(mr.Var(), [1e200], [], [1e200]) == 0
    assert reduced(mr.Var(), [5.0]) is None
    assert reduced(mr.Var(ddof=0), [5.0]) == 0
    values = (1e12 + np.random.default_rng(0).normal(size=999)).tolist()
    assert reduced(mr.Std(), values[:10], values[10:]) == pytest.approx(
        statistics.stdev(values), 1e-4
    )


def test_extrema():
    assert reduced(mr.Max(), [], [-4], [], type=pa.int64()) == -4
    assert reduced(mr.Min(), ["pear", None], ["fig"]) == "fig"
    assert reduced(mr.Max(), [False], [True]) is True
    assert reduced(mr.Max(), [2**64 - 2], [2**64 - 1], type=pa.uint64()) == 2**64 - 1
    noon = dt.datetime(2024, 5, 1, 12, tzinfo=dt.UTC)
    assert reduced(mr.Min(), [noon + dt.timedelta(1)], [noon]) == noon
    assert reduced(mr.Max(), [dt.date(1960, 1, 1)], [None]) == dt.date(1960, 1, 1)
    for zeros in ([0.0], [-0.0]), ([-0.0], [0.0]):
        assert (str(reduced(mr.Min(), *zeros)), str(reduced(mr.Max(), *zeros))) == ("-0.0", "0.0")


@pytest.mark.parametrize("monoid", BUILT_INS[1:-1], ids=str)
def test_nan_propagates_and_null_is_skipped(monoid):
    for parts in ([NAN, 1.0], [3.0]), ([1.0], [3.0, NAN]):
        assert math.isnan(reduced(monoid, *parts))
    assert reduced(monoid, [None, 1.0], [None], [3.0]) == monoid.reduce([1.0, 3.0])


def test_with_everything_filtered_out():
    nothing = mr.from_arrow({"k": ["a"], "x": [1]}).filter(mr.col("x") > 1)
    aggregates = {"n": mr.Count(), "s": mr.Sum("x"), "m": mr.Mean("x"), "top": mr.Max("x")}
    assert nothing.reduce(**aggregates) == {"n": 0, "s": 0, "m": None, "top": None}
    keyed = nothing.reduce_by_key("k", **aggregates).to_arrow()
    assert keyed.num_rows == 0
    assert keyed.schema.types == [pa.string(), pa.int64(), pa.int64(), pa.float64(), pa.int64()]


def test_count_counts_rows_or_values():
    frame = mr.from_arrow({"x": [[1], None, []], "none": [None] * 3})
    counts = frame.reduce(rows=mr.Count(), x=mr.Count("x"), none=mr.Count("none"), s=mr.Sum("none"))
    assert counts == {"rows": 3, "x": 2, "none": 0, "s": 0}


def test_histogram_edges_and_strays():
    edges = [0, 0.1, 0.2, 0.3, 0.4]
    result = reduced(mr.Histogram(edges=edges), [0, 0.1, 0.2], [0.3, 0.4, NAN, -1, INF, None])
    assert close(tuple(result), ([1, 1, 1, 2], edges, 1, 1, 1))


def test_histogram_finds_the_range_of_the_finite_values():
    result = reduced(mr.Histogram(bins=2), [-INF, 1, 2], [NAN, 5])
    assert close(tuple(result), ([2, 1], [1, 3, 5], 1, 0, 1))
    assert close(reduced(mr.Histogram(bins=2), [7, 7]).edges, [6.5, 7, 7.5])
    assert close(reduced(mr.Histogram(bins=2), [], type=pa.float64()).counts, [0, 0])


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
@given(st.integers(0, 2**32), st.integers(1, 60), st.sampled_from(["auto", "range", "edges"]))
def test_histogram_bins_exactly_as_numpy(dtype, seed, bins, mode):
    rng = np.random.default_rng(seed)
    low, high = sorted(np.round(rng.uniform(-50, 50, 2), 1) + np.array([0, 0.05]))
    options = {"bins": bins}
    if mode == "range":
        options["range"] = (float(low), float(high))
    elif mode == "edges":
        options["bins"] = np.sort(np.round(rng.uniform(low, high, bins + 1), 1))
    edges = np.linspace(low, high, bins + 1).astype(dtype)
    beside = [np.nextafter(edges, side).astype(dtype) for side in (dtype(-99), dtype(99))]
    values = np.concatenate([edges, *beside, rng.uniform(low, high, 50).astype(dtype)])
    counts, edges = np.histogram(values, **options)
    result = mr.from_numpy(values, partitions=3).reduce(h=mr.Histogram("value", **options))["h"]
    assert result.counts.tolist() == counts.tolist()
    assert result.edges.tolist() == edges.tolist()
    assert result.below + result.above + counts.sum() == len(values)


@pytest.mark.parametrize(
    "make",
    [
        lambda: mr.Histogram(bins=0),
        lambda: mr.Histogram(bins=2.5),
        lambda: mr.Histogram(edges=[2, 1]),
        lambda: mr.Histogram(edges=3),
        lambda: mr.Histogram(range=(1, 0)),
        lambda: mr.Histogram(range=(0, INF)),
        lambda: mr.Histogram(range=(0, 1), edges=[0, 1]),
        lambda: mr.Var(ddof=-1),
        lambda: mr.Sum(3),
        lambda: mr.Monoid(0, None),
    ],
)
def test_bad_arguments_are_refused(make):
    with pytest.raises(mr.UsageError):
        make()
