"""One Python definition means the same on a GPU, or is refused with the reason."""

import math
import operator
import pickle
from itertools import product

import numpy as np
import pytest
from numba import cloudpickle

import mrframe as mr
from tests.gpu import catalogue, definitions
from tests.gpu.catalogue import fetched, same
from tests.gpu.definitions import FLOATS, INTEGERS, OVER_INTEGERS, summing
from tests.support import close


@pytest.fixture(autouse=True)
def prepared(cp):
    catalogue.prepare(cp, definitions.sources())


def each_row(cp, monoid, *columns):
    """`lift` of every row, a row of numbers for each."""
    arrays, offsets = tuple(map(cp.asarray, columns)), np.arange(len(columns[0]) + 1)
    return np.hstack(fetched(mr.arrays.segmented_reduce(arrays, offsets, monoid)))


@pytest.mark.parametrize("dtypes", [("i8", "i8"), ("i1", "u2")])
def test_integers_are_python_s_but_wrap(cp, dtypes):
    low, high = np.iinfo(dtypes[0]).min, np.iinfo(dtypes[0]).max
    divisors = [1, 2, 7, 300] + [-1, -3] * (dtypes[1] == "i8")
    pairs = list(product([0, 1, -1, 6, -7, 100, low + 1, high], divisors))
    columns = [
        np.array(c, dtype) for c, dtype in zip(zip(*pairs, strict=True), dtypes, strict=True)
    ]
    exact = [operator.add(*definitions.integers(*pair)) for pair in pairs]
    wrapped = np.array([[value % 2**64 for value in row] for row in exact], np.uint64)
    same(each_row(cp, INTEGERS, *columns), wrapped.view(np.int64))


def test_floats_have_the_bits_of_the_compiled_cpu_loops(cp):
    firsts = [-7.5, 3.0, 0.1, 1e300, -1e-310, math.inf, math.nan]
    a, b = np.array(list(product(firsts, [2.5, -0.75, 3.5, 1e-310, 1e15]))).T.copy()

    def flattened(a, b):
        exact, whole, parts = definitions.floats(a, b)
        return exact + whole + parts

    flat = definitions.keeping_last(flattened, (0.0,) * 16)
    on_cpu = mr.arrays.segmented_reduce((a, b), np.arange(len(a) + 1), flat)
    same(each_row(cp, FLOATS, a, b), on_cpu)


@pytest.mark.parametrize("name", OVER_INTEGERS)
def test_a_definition_agrees_with_plain_python(cp, name):
    monoid, x = OVER_INTEGERS[name], np.random.default_rng(0).integers(1, 60, 200)
    result = fetched(mr.arrays.reduce(cp.asarray(x), monoid))
    assert close(np.array(result).tolist(), monoid.reduce(x.tolist()))
    assert getattr(result, "_fields", None) == getattr(monoid.reduce([1, 2]), "_fields", None)


def test_no_source_is_needed_and_a_closure_s_new_value_counts(cp):
    for factor in 3, 5:
        lift = pickle.loads(cloudpickle.dumps(eval("lambda k: lambda x: k * x")(factor)))
        assert mr.arrays.reduce(cp.arange(4), summing(lift)).item() == 6 * factor


def test_a_global_does_not_shadow_what_python_itself_uses(cp):
    lift = eval("lambda x: (x, 7, 9)[:2][1] if x else 0", {"bool": abs, "slice": 0})
    assert mr.arrays.reduce(cp.arange(3), summing(lift)).item() == 14


def failing(x):
    if x == 5:
        raise KeyError("five")
    return 12 // (x - 6) + (x - 7.0) ** -1 + definitions.WEIGHTS[x - 1]


@pytest.mark.parametrize(
    ("value", "kind", "text"),
    [
        (7, ZeroDivisionError, "zero"),
        (5, KeyError, "five"),
        (6, ZeroDivisionError, "zero"),
        (4, IndexError, "bounds"),
    ],
)
def test_what_a_kernel_raises_reaches_the_caller(cp, value, kind, text):
    monoid = summing(failing, 0.0)
    with pytest.raises(kind, match=text):
        mr.arrays.reduce(cp.asarray(np.array([1] * 99 + [value])), monoid)
    assert mr.arrays.reduce(cp.asarray(np.array([0, 1])), monoid).item() == failing(0) + failing(1)


def test_a_fraction_is_not_stored_in_an_array_of_integers(cp):
    def update(state, x):
        state[0] += x
        return state

    monoid = mr.Monoid(np.zeros(2, int), lambda a, b: a + b, update=update, compiled=True)
    assert mr.arrays.reduce(cp.asarray(np.array([1.0, 2.0])), monoid).get().tolist() == [3, 0]
    with pytest.raises(ValueError, match="stored a fraction"):
        mr.arrays.reduce(cp.asarray(np.array([1.0, 2.5])), monoid)


def recursive(x):
    return 1 if x < 1 else recursive(x - 1)


def allocating(x):
    for _ in range(x):
        x += definitions.WEIGHTS.copy()[0]
    return x


def guarded(x):
    try:
        return 1 // x
    except Exception:
        return 0


@pytest.mark.parametrize(
    ("lift", "reason"),
    [
        (
            lambda x: len([x]),
            r"<lambda>, the lift of .* makes a list, at .*test_translation.py:\d+",
        ),
        (lambda x: len(str(x)), "it calls str"),
        (lambda x: np.random.random(), "it uses .random of|it calls random"),
        (lambda x: np.median(x), "it calls median"),
        (lambda x: x / 2, "the identity has int64 where it gives float64"),
        (lambda x: (x, x), "the identity has int64 where it gives a tuple of 2"),
        (lambda x: x if x else (x, x), "one variable may be"),
        (lambda x: x * 1j, "no complex128"),
        (lambda x: math.log(x, 2), "log cannot take int64, int64"),
        (lambda x, y: x, "it calls <lambda>.int64."),
        (recursive, "it is recursive"),
        (allocating, "new array inside a loop"),
        (guarded, "on a GPU"),
    ],
)
def test_what_cannot_be_carried_over_is_refused(cp, lift, reason):
    with pytest.raises(mr.CompileError, match=reason):
        mr.arrays.reduce(cp.arange(3), summing(lift))


@pytest.mark.parametrize(
    ("monoid", "reason"),
    [
        (mr.Monoid(0, operator.add), "give it compiled=True"),
        (mr.Monoid(np.eye(2), operator.add, compiled=True), "one-dimensional"),
        (mr.Monoid(0j, operator.add, compiled=True), "complex"),
        (mr.Monoid(np.zeros(999), operator.add, compiled=True), "work in place"),
        (mr.Monoid(0, operator.add, finalize=lambda s: "a", compiled=True), "not made of numbers"),
    ],
)
def test_a_state_that_a_gpu_cannot_hold_is_refused(cp, monoid, reason):
    with pytest.raises(mr.CompileError, match=reason):
        mr.arrays.reduce(cp.arange(3), monoid)
