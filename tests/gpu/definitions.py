"""Users' monoids that, between them, use all of the Python that a GPU can run."""

import math
import operator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

import mrframe as mr
from tests.gpu import catalogue


def integers(a, b):
    quotient, rest = divmod(a, b)
    first = a + b, a - b, a * b, quotient, rest, -a, ~a, abs(a), a & b, a | b, a ^ b, a << 3
    return first, (a >> 2, a**3, min(a, b, 5), max(a, b), int(a < b), int(a >= b), int(not a))


def floats(a, b):
    exact = (
        a + b,
        a / b,
        a // b,
        a % b,
        abs(a),
        a**2,
        (b + 1) ** -2,
        math.copysign(a, b),
        math.sqrt(abs(a)),
    )
    whole = float(math.floor(b)), float(math.ceil(b)), float(round(b)), float(int(b))
    parts = (
        math.ldexp(math.frexp(b)[0], 3),
        float(math.isnan(a) + 2 * math.isinf(a)),
        np.maximum(a, b),
    )
    return exact, whole, parts


def transcendental(x):
    return math.log(x) + math.exp(-x) + np.tanh(x) + math.atan2(x, 2) + x**0.3 + math.erf(x)


def collatz(n, limit=500):
    steps = 0
    while n != 1:
        if steps >= limit:
            break
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def fibonacci(n):
    a, b, total = 0, 1, 0  # `total` becomes a float only inside the loop
    for i in range(n % 20, 0, -1):
        if i == 4:
            continue
        a, b = b, a + b
        for j in range(2):
            total += (a, b)[j] / 2
    return total


def last_even(n):
    found = None
    for i in range(n % 7):
        if (n + i) % 2 == 0:
            found = i
    return -1 if found is None else found + 1


class Span(NamedTuple):
    low: float
    high: float


def widest(a, b):
    return Span(min(a.low, b.low), high=max(a.high, b.high))


WEIGHTS = np.array([0.5, 2.0, 8.0])


def metrics(scale, totals, x):
    for weight in WEIGHTS[1:]:
        totals[-1] += weight * scale
    totals[x % 2] += x
    return totals


def summing(lift, zero=0):
    return mr.Monoid(zero, operator.add, lift=lift, commutative=True, compiled=True)


def keeping_last(lift, identity):
    return mr.Monoid(identity, lambda a, b: b, lift=lift, compiled=True)


INTEGERS = keeping_last(integers, ((0,) * 12, (0,) * 7))
FLOATS = keeping_last(floats, ((0.0,) * 9, (0.0,) * 4, (0.0,) * 3))
OVER_INTEGERS = {
    "libm": summing(transcendental, 0.0),
    "while": summing(collatz),
    "for": summing(fibonacci, 0.0),
    "optional": summing(last_even),
    "named tuple": mr.Monoid(
        Span(math.inf, -math.inf), widest, lift=lambda x: Span(x, x), compiled=True
    ),
    "array in place": mr.Monoid(
        np.zeros(3), operator.iadd, update=partial(metrics, 0.25), compiled=True
    ),
    "new arrays": mr.Monoid(
        np.array([0.0, 9.0, 0.0]),
        np.maximum,
        lift=lambda x: WEIGHTS * x - 1,
        finalize=lambda state: (state + state)[:2],
        compiled=True,
    ),
    "composed": mr.compose(n=mr.Count(), mean=mr.Mean(), var=mr.Var(), top=mr.Max()),
}


@cache
def sources():
    cases = [(monoid, "i8") for monoid in [*OVER_INTEGERS.values(), catalogue.AFFINE]]
    cases += [(INTEGERS, "i8", "i8"), (INTEGERS, "i1", "u2"), (FLOATS, "f8", "f8")]
    return [source for case in cases for source in catalogue.sources_of(*case)]
