"""Decimals at every precision, against Python's exact fractions."""

import math
import operator
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from mrframe import c
from mrframe.io.parquet import source
from tests.support import computed, rows

pytestmark = pytest.mark.usefixtures("in_process")

TYPES = [
    pa.decimal32(5, 2),
    pa.decimal64(18, 0),
    *(pa.decimal128(*digits) for digits in [(15, 2), (19, 4), (38, 0), (38, 18)]),
]
COMPARISONS = [getattr(operator, name) for name in ["eq", "ne", "lt", "le", "gt", "ge"]]


def decimal(unscaled, scale):
    return Decimal(f"{unscaled}e{-scale}")


@st.composite
def columns(draw, size=3):
    type_ = draw(st.sampled_from(TYPES))
    most = (
        10 ** draw(st.sampled_from([2, 9, 18, 19, 38]).map(lambda p: min(p, type_.precision))) - 1
    )
    numbers = st.integers(-most, most) | st.sampled_from([-most, most])
    values = draw(st.lists(numbers, min_size=size, max_size=size))
    return pa.array([None, *(decimal(value, type_.scale) for value in values)], type_)


def exactly(array):
    values = array.to_pylist() if isinstance(array, pa.Array) else array
    return [None if value is None else Fraction(value) for value in values]


@pytest.mark.parametrize("name", ["add", "sub", "mul", "floordiv", "mod"])
@given(columns(), columns() | st.just(pa.array([1, 2**63 - 1, -7, 3])))
def test_arithmetic_is_exact_or_overflows(name, a, b):
    function, scales = getattr(operator, name), (a.type.scale, getattr(b.type, "scale", 0))
    scale = {"mul": sum(scales), "floordiv": 0}.get(name, max(scales))
    if name in ("floordiv", "mod") and 0 in exactly(b)[1:]:
        with pytest.raises(mr.UsageError, match="divide by zero"):
            computed(function(c.a, c.b), a=a, b=b)
        return
    expected = [None, *map(function, exactly(a)[1:], exactly(b)[1:])]
    if any(abs(value) * 10**scale >= 10**38 for value in expected[1:]):
        with pytest.raises(mr.NumericError, match="more than 38 digits"):
            computed(function(c.a, c.b), a=a, b=b)
    else:
        assert exactly(computed(function(c.a, c.b), a=a, b=b)) == expected
        assert exactly(computed(function(c.a, b[1].as_py()), a=a[:2])) == expected[:2]


@pytest.mark.parametrize("function", COMPARISONS)
@given(columns(), columns())
def test_comparisons_are_exact(function, a, b):
    expected = [None, *map(function, exactly(a)[1:], exactly(b)[1:])]
    assert computed(function(c.a, c.b), a=a, b=b) == expected
    for constant in a[1].as_py(), b[1].as_py(), int(a[2].as_py()):
        expected = [None, *(function(value, Fraction(constant)) for value in exactly(a)[1:])]
        assert computed(function(c.a, constant), a=a) == expected
    assert computed(c.a.isin([a[1].as_py()]), a=a) == computed(c.a == a[1].as_py(), a=a)


@pytest.mark.parametrize("p", [c.p, mr.col("p")], ids=["c", "col"])
def test_a_float_beside_a_decimal_means_what_was_typed(p):
    frame = mr.from_arrow(
        {"p": pa.array([decimal(n, 2) for n in range(400)], pa.decimal128(15, 2))}
    )
    equal = frame.select(**{str(n): p == n / 100 for n in range(400)}).to_numpy()
    assert np.array_equal(list(equal.values()), np.eye(400))
    assert [frame.filter(test).count() for test in (p <= 0.35, p > 0.355, p == 0.355)] == [
        36,
        364,
        0,
    ]
    assert [frame.filter(test).count() for test in (p < math.inf, p != math.nan)] == [400, 400]
    assert frame.filter(p.isin([0.35, 0.07, 0.001])).count() == 2
    for floats in p * 1.0, p.cast("float64"):
        assert frame.select(f=floats).records("f").collect() == [n / 100 for n in range(400)]


@pytest.mark.parametrize("start", [c.__getitem__, mr.col], ids=["c", "col"])
def test_a_precision_of_over_38_is_no_obstacle(start):
    money = pa.decimal128(15, 2)
    texts = {"p": "99999.99", "d": "0.07", "t": "0.08"}
    frame = mr.from_arrow({name: pa.array([Decimal(text)], money) for name, text in texts.items()})
    p, d, t = map(start, "pdt")
    charged = frame.select(x=p * (d * -1 + 1) * (t + 1))
    assert charged.schema.types == [pa.decimal128(38, 6)]
    assert rows(charged) == [(Decimal("100439.989956"),)]
    doubled = frame.reduce_by_key("d", s=mr.Sum("p")).select(
        x=start("s") * 2, y=start("s") / start("s")
    )
    assert rows(doubled) == [(Decimal("199999.98"), 1.0)]


def test_powers_quotients_and_choices():
    p = pa.array([Decimal("1.10"), Decimal("-0.25")], pa.decimal128(38, 2))
    assert computed(c.p**2, p=p) == [Decimal("1.21"), Decimal("0.0625")]
    assert computed(c.p / 2, p=p) == [0.55, -0.125]
    assert computed(abs(-c.p), p=p) == [Decimal("1.1"), Decimal("0.25")]
    assert computed(mr.when(c.p > 0).then(c.p * 2).otherwise(0), p=p) == [Decimal("2.2"), 0]
    assert computed(c.n.cast("decimal(5, 2)"), n=[12]) == [Decimal(12)]


@given(columns(size=6))
def test_aggregates_are_compiled_and_exact(values):
    aggregates = {name: getattr(mr, name)("x") for name in ("Sum", "Mean", "Min", "Max")}
    table = {"k": [0] + [1] * 6, "x": values}
    job = mr.from_arrow(table, partitions=3).reduce_by_key("k", **aggregates)
    assert job.explain().count(": compiled") == 4
    present = exactly(values)[1:]
    if abs(sum(present)) * 10**values.type.scale >= 10**38:
        with pytest.raises(mr.NumericError, match="overflows 38 digits"):
            job.to_arrow()
        return
    nothing, (_, total, mean, *extremes) = rows(job)
    assert nothing == (0, 0, None, None, None)
    assert exactly([total, *extremes]) == [sum(present), min(present), max(present)]
    assert mean == pytest.approx(sum(present) / 6, rel=1e-15, abs=0)


@pytest.mark.parametrize("most", [10**4, 10**17], ids=["small", "too large for a plain sum"])
@pytest.mark.parametrize("as_integers", [True, False])
def test_from_the_file_to_the_fold(most, as_integers, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MIN_INPUT_ROWS", 0)
    rng, count = np.random.default_rng(0), 40_000
    keys, cents, n = (
        rng.integers(0, 3, count),
        rng.integers(-most // 9, most, count),
        np.arange(count),
    )
    keys[n % 50 == 0] = 9  # a group of only the rows that the filter drops
    prices = pa.array([decimal(value, 2) for value in cents.tolist()], pa.decimal128(18, 2))
    table = pa.table({"k": keys, "p": prices, "n": n})
    pq.write_table(table, tmp_path / "t", store_decimal_as_integer=as_integers)
    job = (
        mr.read_parquet(tmp_path / "t")
        .filter(c.n % 50 != 0)
        .reduce_by_key(
            "k",
            n=mr.Count(),
            total=mr.Sum("p"),
            squares=mr.Sum(c.p * c.p / 10**30),
            tripled=mr.Sum(c.p * 3),
            mean=mr.Mean("p"),
            top=mr.Max(c.p * 1000),
            inverse=mr.Count(1 // (c.n % 50)),
        )
    )
    assert "selection" in job.explain()
    for key, *found in rows(job):
        own = [Fraction(value, 100) for value in cents[keys == key].tolist()]
        squares, mean = float(sum(v * v for v in own)) / 1e30, float(sum(own) / len(own))
        assert found == [
            *(len(own), sum(own), pytest.approx(squares), 3 * sum(own)),
            *(pytest.approx(mean, rel=1e-15), 1000 * max(own), len(own)),
        ]
    assert [key for key, *_ in rows(job)] == [0, 1, 2]
