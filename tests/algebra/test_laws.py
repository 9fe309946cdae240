import operator
from collections import Counter

import numpy as np
import pytest

import mrframe as mr

FLOATS = [0.1, -2.5, 1e9 + 4, 1e9 + 7, 0.0, 3.0, 1e-7]


def test_float_addition_passes_even_with_cancellation():
    mr.check_laws(mr.Monoid(0.0, operator.add, commutative=True), [1e16, 1.0, -1e16, 0.1, 0.2])
    singles = np.float32([0.1, 0.2, 0.3, 1e4])
    mr.check_laws(mr.Monoid(np.float32(0), operator.add, commutative=True), singles)


@pytest.mark.parametrize(
    ("monoid", "law"),
    [
        (mr.Monoid(0, operator.sub), r"combine\(identity, a\) == a"),
        (mr.Monoid(0, lambda a, b: (a + b) / 2), r"combine\(identity, a\) == a"),
        (mr.Monoid(1, operator.add), r"combine\(identity, a\) == a"),
        (mr.Monoid(0, lambda a, b: abs(a - b)), r"combine\(a, combine\(b, c\)\)"),
        (mr.Monoid("", operator.add, lift=str, commutative=True), r"combine\(b, a\)"),
        (mr.Monoid(0, operator.add, lift=abs, update=lambda a, x: a + 1), r"update\(a, x\)"),
        (mr.Monoid([], lambda a, b: b.__iadd__(a), lift=lambda x: [x]), "leaves b unchanged"),
    ],
)
def test_a_broken_law_is_named_with_a_counterexample(monoid, law):
    with pytest.raises(mr.LawError, match=rf"{law}.*: with a = .* != "):
        mr.check_laws(monoid, [1, 2, 5, 9])


def test_a_variance_that_forgets_the_cross_term_is_caught_beside_a_large_mean():
    def forgetful(a, b):
        n = a[0] + b[0]
        return (n, a[1] + (b[1] - a[1]) * b[0] / n, a[2] + b[2]) if n else a

    good = mr.Var()
    bad = mr.Monoid(good.identity, forgetful, lift=good.lift, update=good.update)
    with pytest.raises(mr.LawError):
        mr.check_laws(bad, [1e9 + 4, 1e9 + 7, 1e9 + 13])


def test_a_combine_that_cannot_take_two_identities_is_caught():
    mean = mr.Monoid(
        (0, 0.0),
        lambda a, b: (a[0] + b[0], (a[0] * a[1] + b[0] * b[1]) / (a[0] + b[0])),
        lift=lambda x: (1, x),
    )
    with pytest.raises(mr.LawError, match="ZeroDivisionError"):
        mr.check_laws(mean, FLOATS)


def test_mutable_states_pass_and_the_samples_are_left_alone():
    samples = [[1], [2, 3], []]
    mr.check_laws(mr.Monoid([], operator.iadd), samples)
    mr.check_laws(mr.Monoid(Counter(), operator.iadd, lift=Counter, commutative=True), samples)
    assert samples == [[1], [2, 3], []]


@pytest.mark.parametrize(
    "call", [lambda: mr.check_laws(mr.Sum(), []), lambda: mr.check_laws(max, [1])]
)
def test_a_check_that_could_not_fail_is_refused(call):
    with pytest.raises(mr.UsageError):
        call()
