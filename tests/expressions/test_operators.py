"""`mr.c`'s operators, choices and casts, against Python."""

import datetime as dt
import math
import operator
import pickle
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrframe as mr
from mrframe import c
from mrframe.operators.evaluation import functions
from tests.support import computed, rows

pytestmark = pytest.mark.usefixtures("in_process")

ARITHMETIC = [
    getattr(operator, name) for name in ["add", "sub", "mul", "truediv", "floordiv", "mod"]
]
COMPARISONS = [getattr(operator, name) for name in ["eq", "ne", "lt", "le", "gt", "ge"]]
WHOLE = st.integers(-9, 9) | st.integers(-(2**63), 2**63 - 1) | st.just(-(2**63))
FLOATS = st.floats(-1e9, 1e9) | st.sampled_from([0.0, -0.0, 0.5, math.inf, math.nan])


def each_way(function, a, b):
    """With two columns, and with a constant on either side."""
    return function(c.a, c.b), function(c.a, b), function(a, c.b)


@pytest.mark.parametrize("function", ARITHMETIC)
@given(WHOLE | FLOATS, WHOLE | FLOATS)
def test_arithmetic_is_pythons_or_an_error(function, a, b):
    try:
        # Integers are divided as floats, which Python does only when they are small.
        expected = function(*map(float, (a, b))) if function is operator.truediv else function(a, b)
    except ZeroDivisionError:
        expected = "divide by zero"
    if isinstance(expected, int) and not -(2**63) <= expected < 2**63:
        expected = "overflow"
    for expression in each_way(function, a, b):
        if isinstance(expected, str):
            with pytest.raises(mr.UsageError, match=expected):
                computed(expression, a=[a], b=[b])
        else:
            assert repr(computed(expression, a=[a], b=[b])) == repr([expected])


@pytest.mark.parametrize("function", COMPARISONS)
@given(WHOLE, WHOLE | FLOATS | st.integers(-(2**70), 2**70))
def test_an_integer_column_is_compared_exactly_with_any_constant(function, a, b):
    assert computed(function(c.a, b), a=[a, None]) == [function(a, b), None]
    assert computed(function(b, c.a), a=[a]) == [function(b, a)]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (1 - c.a, [4, -1, None]),
        (-c.a, [3, -2, None]),
        (-c.u, [-1, -200, 0]),
        (abs(c.a), [3, 2, None]),
        (c.a**2, [9, 4, None]),
        (c.a**-1, [-1 / 3, 0.5, None]),
        (2 ** c.u.cast("int64").call("sign"), [2, 2, 1]),
        (np.float64(1.5) * c.a, [-4.5, 3.0, None]),
        (c.a + mr.col("u"), [-2, 202, None]),
        (mr.lit(7) // 2, [3, 3, 3]),
        (mr.lit("a b").str.split(), [["a", "b"]] * 3),
        (c.a.is_null(), [False, False, True]),
        (c.a.fill_null(0), [-3, 2, 0]),
        (c.a.fill_null(c.u + 1), [-3, 2, 1]),
        (c.a.between(-3, 1), [True, False, None]),
        (c.a.isin([2, 2.5]), [False, True, None]),
        (c.a.isin({2, None}), [False, True, True]),
        (c.a.isin(range(-3, 30, 2)), [True, False, None]),
        (c.a.isin([]), [False, False, None]),
        (c.f.isin([0, 1.25]), [True, True, False]),
        (c.f < 2**60, [True, True, False]),
        (c.f.cast("float16").cast("int8", strict=False), [0, None, None]),
        (c.a.call("is_in", value_set=pa.array([2])), [False, True, False]),
        (c.f.is_nan(), [False, False, True]),
        (c.f.call("round", ndigits=1), [-0.0, 1.2, math.nan]),
        (c["any name"] + 1, [2, 3, 4]),
        ((c.a > 0) | None, [None, True, None]),
        (False & (c.a > 0), [False] * 3),
        (mr.when(c.a > 0).then("up").when(c.a < 0).then("down"), ["down", "up", None]),
        (mr.when(c.a > 0).then(c.a).otherwise(0.5), [0.5, 2.0, 0.5]),
        (mr.when(c.a > 0).then(None).otherwise(c.u), [1, None, 0]),
        (c.ns / 1e9, [1.7e9 + 1e-9, 0.0, -1e-9]),
        (mr.col("ns") / 1e9, [1.7e9 + 1e-9, 0.0, -1e-9]),
    ],
    ids=str,
)
def test_examples(expression, expected):
    columns = {
        "a": [-3, 2, None],
        "u": pa.array([1, 200, 0], pa.uint8()),
        "f": [-0.0, 1.25, math.nan],
        "any name": [1, 2, 3],
        "ns": [17 * 10**17 + 1, 0, -1],
    }
    assert repr(computed(expression, **columns)) == repr(expected)


@given(st.lists(st.tuples(*[st.none() | st.booleans()] * 3), min_size=1, max_size=40))
def test_logic_has_three_values(cases):
    x, y, z = (pa.array(column, pa.bool_()) for column in zip(*cases, strict=True))
    slow = c.y.cast("int8") > 0  # which is computed only for the rows that are still open
    expected = pc.or_kleene(pc.and_kleene(pc.and_kleene(x, y), z), pc.invert(y)).to_pylist()
    assert computed((c.x & slow & c.z) | ~c.y, x=x, y=y, z=z) == expected


@pytest.mark.parametrize(
    ("guarded", "expected"),
    [
        (mr.when(c.b != 0).then(c.a / c.b), [None, 2.0, None]),
        (pc.if_else(mr.col("b") != 0, mr.col("a") / mr.col("b"), None), [None, 2.0, None]),
        (pc.if_else(mr.col("b") == 0, -1.0, mr.col("a") / mr.col("b")), [-1.0, 2.0, None]),
        (
            pc.case_when(pc.make_struct(mr.col("b") != 0), mr.col("a") / mr.col("b"), -1.0),
            [-1.0, 2.0, -1.0],
        ),
        ((c.b != 0) & (c.a // c.b > 1), [False, True, None]),
        ((c.b == 0) | (c.a % c.b > 1), [True, False, None]),
        (c.b.fill_null(c.a // (c.a - 1)), [0, 2, 1]),
    ],
    ids=range(7),
)
def test_a_guard_keeps_rows_from_what_would_raise(guarded, expected):
    assert computed(guarded, a=[1, 4, 9], b=[0, 2, None]) == expected


def test_only_the_rows_that_matter_are_computed(monkeypatch):
    seen, call = [], functions.call

    def spy(function, values, options):
        seen.append((function, len(values[0]) if isinstance(values[0], pa.Array) else 0))
        return call(function, values, options)

    words = pa.array(["ab", "cd", "ef", "ab"] * 250).dictionary_encode()
    frame = mr.from_arrow({"n": range(1000), "w": words})
    square = c.n * c.n
    job = frame.filter(c.w.str.upper() == "CD").filter(square < 100).with_columns(m=square + 1)
    monkeypatch.setattr(functions, "call", spy)
    assert rows(job) == [(1, "cd", 2), (5, "cd", 26), (9, "cd", 82)]
    counts = [(function, count) for function, count in seen if count]
    assert counts == [
        ("upper", 3),
        ("equal", 3),
        ("multiply_checked", 250),
        ("less", 250),
        ("add_checked", 3),
    ]
    assert job.to_arrow().schema == job.schema


def test_an_entry_of_a_dictionary_that_no_row_has_cannot_fail():
    codes = pa.DictionaryArray.from_arrays(pa.array([0, None] * 5, "int8"), ["7", "seven"])
    assert computed(c.s.cast(int).fill_null(0), s=codes) == [7, 0] * 5


@pytest.mark.parametrize(
    ("values", "type_", "expected"),
    [
        (["1", " 2", "x", None, "300", "-4"], "int8", [1, None, None, None, None, -4]),
        (["1.5", "1e3", "inf", "1,5", ""], "float", [1.5, 1000.0, math.inf, None, None]),
        ([1.0, 1.5, math.nan, 2.0**63, -(2.0**63)], "int64", [1, None, None, None, -(2**63)]),
        ([-1, 255, 256], "uint8", [None, 255, None]),
        ([1.0, 1e300], "float32", [1.0, None]),
        (["2024-02-29", "2023-02-29", "soon"], "date", [dt.date(2024, 2, 29), None, None]),
        (["true", "maybe"], bool, [True, None]),
        ([[1], [2**40]], pa.list_(pa.int8()), [[1], None]),
    ],
)
def test_a_value_that_does_not_fit_is_an_error_or_null(values, type_, expected):
    assert computed(c.x.cast(type_, strict=False), x=values) == expected
    culprit = next(v for v, e in zip(values, expected, strict=True) if e is None)
    with pytest.raises(mr.UsageError, match="where x is ") as error:
        computed(c.x.cast(type_), x=values)
    assert f"x is {culprit!r}" in str(error.value)


@pytest.mark.parametrize("start", [c.__getitem__, mr.col])
def test_an_error_names_the_value_and_its_file(start, tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,1\n")
    (tmp_path / "2.csv").write_text("a,b\n5,5\n7,0\n8,0\n")
    frame = mr.read_csv(tmp_path).with_options(on_error="skip")
    with pytest.raises(mr.UsageError, match=r"a is 7 and b is 0: divide by zero.*2\.csv"):
        frame.reduce(total=mr.Sum(start("a") / start("b")))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda f: f.filter(c.s > 1), "'s' holds string"),
        (lambda f: f.filter(c.n + 1), "must be true or false, but n . 1 gives int64"),
        (lambda f: f.filter(c.n & (c.n > 1)), "must be true or false, but n gives int64"),
        (lambda f: f.filter(c.nn > 1), "no column 'nn'"),
        (lambda f: f.filter("n > 1"), "expected an expression"),
        (lambda f: f.filter(0 < c.n < 5), "x.between"),
        (lambda f: f.filter(c.n == None), "is_null"),  # noqa: E711
        (lambda f: f.filter(c.s.isin("ab")), "a list of constants"),
        (lambda f: f.filter(c.s.isin([1])), "'s' holds string"),
        (lambda f: f.select(x=c.n.str.lower()), "it takes text, not int64"),
        (lambda f: f.select(x=c.s.dt.year()), "'s' holds string"),
        (lambda f: f.select(x=c.s // 2), "'s' holds string"),
        (lambda f: f.select(x=mr.when(c.n > 0).then(1).otherwise("a")), "int64 and string"),
        (lambda f: f.select(x=mr.when(c.n > 0)), "lacks its then"),
        (lambda f: f.select(x=c.n.call("sum")), "works row by row"),
        (lambda f: f.select(x=c.n.call("sqr")), "no function 'sqr'"),
        (lambda f: f.select(x=c.n.call("round", digits=1)), "does not take these options"),
        (lambda f: f.select(x=c.n.call("round", ndigits=10**30)), "does not take these options"),
        (lambda f: f.select(x=c.n.call("add")), "takes 2 arguments"),
        (lambda f: f.select(x=c.n.call("add", 1, fast=True)), "takes no options"),
        (lambda f: f.select(x=c.s.str.extract("(a)", [1])), "has no group"),
        (lambda f: f.filter(c.s == "\udc80"), "expected an expression"),
        (lambda f: f.map_groups("s", len, order_by=-c.n), "order_by takes one or more column"),
        (lambda f: f.select(x=c.n.cast("number")), "is not a type"),
        (lambda f: f.select("n", n=c.n + 1), "the same column twice"),
        (lambda f: f.reduce_by_key("s", x=mr.Sum(c.s.str.lower())), "needs numbers"),
        (lambda f: f.reduce_by_key({"k": 1}), "expected an expression"),
        (lambda f: f.reduce_by_key("s", x=mr.Sum(1)), "column names or expressions"),
        (lambda f: f.with_options(optimize="no"), "True or False"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_refused_when_the_transform_is_added(make, message):
    with pytest.raises(mr.UsageError, match=message):
        make(mr.from_arrow({"n": [1], "s": ["a"]}))


def test_keys_aggregates_and_select_take_expressions():
    frame = mr.from_arrow({"t": [3, 14, 12, 5], "x": [1, 2, 3, 4]})
    tens = frame.reduce_by_key(
        {"t": c.t // 10}, first=mr.Min("t"), s=mr.Sum(c.t * c.x), at=mr.ArgMax(-c.x, c.t + 1)
    )
    assert rows(tens) == [(0, 3, 23, 4), (1, 12, 64, 15)]
    assert tens.schema.names == ["t", "first", "s", "at"]
    own = mr.Monoid(0, max).on(c.x * 2)
    both = mr.compose(mr.Sum(c.x + 1), mr.Max(c.t))
    assert frame.reduce(own=own, both=both) == {"own": 8, "both": (14, 14)}
    assert frame.reduce_by_key(c.x % 2).to_arrow().sort_by("x % 2").to_pydict() == {"x % 2": [0, 1]}
    assert frame.select(c.x, t=c.x, u=c.t).limit(1).records().collect() == [
        {"x": 1, "t": 1, "u": 3}
    ]
    assert frame.sort(-c.t).to_arrow().to_pydict() == {"t": [14, 12, 5, 3], "x": [2, 3, 4, 1]}
    running = frame.scan(c.t > 9, s=mr.Sum(c.x * 10)).to_arrow()
    assert running.column_names == ["t", "x", "s"] and running["s"].to_pylist() == [10, 20, 50, 50]
    assert rows(frame.join(frame.select(y=c.x), c.t - 2, right_on="y")) == [(3, 1), (5, 4)]
    assert frame.repartition(2, by=c.x % 2).schema == frame.schema


def test_a_loop_may_build_an_expression_of_any_depth():
    total = reduce(operator.add, [c.a * k for k in range(3000)])
    either = reduce(operator.or_, [c.a == k for k in range(2, 500)])
    choice, doubled = mr.lit(-1), c.a * 1.0
    for k in range(300):
        choice, doubled = mr.when(c.a == k).then(k * 2).otherwise(choice), doubled + doubled
    job = mr.from_arrow({"a": [1, 2]}).select(t=total, e=either, c=choice, d=doubled)
    expected = [(4498500, False, 2, 2.0**300), (8997000, True, 4, 2.0**301)]
    assert rows(pickle.loads(pickle.dumps(job))) == expected


def test_the_text_that_names_an_expression_in_saved_states_never_changes():
    from decimal import Decimal

    expressions = {
        "price * (1 - c['a b'])": c.price * (1 - c["a b"]),
        "((-a) // 2.0) ** decimal128(1.50)": (-c.a // 2.0) ** Decimal("1.50"),
        "(d >= date32(2024-01-02)) & ~is_null(d)": (c.d >= dt.date(2024, 1, 2)) & ~c.d.is_null(),
        "when(isin(s, values=['a', 'b']), 1, None)": mr.when(c.s.isin({"b", "a"})).then(1),
        "truncate(convert(s, type=date32[day]), unit='day')": c.s.cast("date").dt.truncate("day"),
    }
    assert [mr.Sum(e)._description()["columns"] for e in expressions.values()] == [
        [t] for t in expressions
    ]
