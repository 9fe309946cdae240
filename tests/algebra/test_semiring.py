import math
import operator
import pickle

import pytest

import mrframe as mr

INF = math.inf
NUMBERS = [0.1, -2.5, 3.0, 1e9, 0.0]
PLUS, MIN = mr.Monoid(0, operator.add, commutative=True), mr.Monoid(INF, min, commutative=True)


@pytest.mark.parametrize(
    ("name", "samples"),
    [
        ("plus_times", [*NUMBERS, 1e-3 - 1e9]),
        ("min_plus", [*NUMBERS, INF, -INF, math.nan]),
        ("max_plus", [*NUMBERS, INF, -INF, math.nan]),
        ("max_times", [0.1, 0.0, 3.0, INF, math.nan]),
        ("max_min", [*NUMBERS, INF, -INF, math.nan]),
        ("or_and", [False, True]),
    ],
)
def test_the_built_ins_keep_the_laws_and_survive_pickling(name, samples):
    semiring = getattr(mr.linalg, name)
    mr.check_laws(semiring, samples)
    assert repr(semiring) == name
    assert pickle.loads(pickle.dumps(semiring)) is semiring


def test_neither_operation_need_commute():
    languages = mr.Semiring(
        mr.Monoid(set(), operator.ior, commutative=True),
        lambda a, b: {x + y for x in a for y in b},
        {""},
    )
    mr.check_laws(languages, [{"a"}, {"b", "ab"}])
    first = mr.Monoid(None, lambda a, b: b if a is None else a)
    mr.check_laws(mr.Semiring(first, lambda a, b: None if None in (a, b) else a + b, ""), "ab")


def scale_in_place(a, b):
    a[0] *= b[0]
    return a


@pytest.mark.parametrize(
    ("semiring", "samples", "law"),
    [
        (mr.Semiring(PLUS, operator.mul, 2), [1, 3], r"multiply\(one, a\) == a"),
        (mr.Semiring(mr.Monoid(1, operator.add), operator.mul, 1), [2], r"add\(zero, a\) == a"),
        (mr.Semiring(PLUS, lambda a, b: abs(a - b), 0), [1, 2, 5], r"multiply\(multiply\(a, b\)"),
        (mr.Semiring(PLUS, operator.add, 0), [1, 3], r"multiply\(zero, a\) == zero"),
        (mr.Semiring(MIN, operator.add, 0), [1.0, -INF], r"multiply\(zero, a\) == zero"),
        (mr.Semiring(PLUS, min, INF), [1, 3], r"multiply\(a, add\(b, c\)\)"),
        (mr.linalg.max_times, [2.0, 3.0, -1.0], r"add\(zero, a\) == a"),
        (
            mr.Semiring(mr.Monoid([0], lambda a, b: [a[0] + b[0]]), scale_in_place, [1]),
            [[2], [3]],
            "leaves a unchanged",
        ),
    ],
)
def test_a_broken_law_is_named_with_a_counterexample(semiring, samples, law):
    with pytest.raises(mr.LawError, match=rf"{law}.*: with a = .* != "):
        mr.check_laws(semiring, samples)


def test_each_side_is_checked():
    """Functions on {0, 1, 2}, added pointwise and composed, distribute from one side only."""
    add = mr.Monoid((0, 0, 0), lambda f, g: tuple((x + y) % 3 for x, y in zip(f, g, strict=True)))

    def after(f, g):
        return tuple(f[x] for x in g)

    for multiply, law in (after, r"\(a, add\(b, c"), (lambda f, g: after(g, f), r"\(add\(a, b"):
        with pytest.raises(mr.LawError, match=f"law multiply{law}"):
            mr.check_laws(mr.Semiring(add, multiply, (0, 1, 2)), [(0, 1, 1)])
    with pytest.raises(mr.LawError, match=r"multiply\(a, zero\) == zero"):
        mr.check_laws(mr.Semiring(add, after, (0, 1, 2)), [(1, 1, 1)])


def test_simple_aggregates_stand_for_add_in_the_type_of_one():
    assert mr.Semiring(mr.Min(), operator.add, 0.0).zero == INF
    assert mr.Semiring(mr.Max(), operator.add, 0).zero == -(2**63)
    mr.check_laws(mr.Semiring(mr.Sum(), operator.mul, 1.0), NUMBERS)
    mr.check_laws(mr.Semiring(mr.Any(), operator.and_, True), [False, True])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mr.Semiring(min, operator.add, 0), "must be a Monoid"),
        (lambda: mr.Semiring(MIN, "+", 0), "must be a function"),
        (lambda: mr.Semiring(mr.Mean(), operator.mul, 1), "no lift"),
        (lambda: mr.Semiring(mr.Sum(exact=True), operator.mul, 1.0), "no lift"),
        (lambda: mr.check_laws(mr.linalg.min_plus, []), "at least one"),
        (lambda: mr.check_laws(mr.linalg.min_plus, [1], sequential=sum), "for a Monoid"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(mr.UsageError, match=message):
        call()
