"""Search for a counterexample to a monoid's or a semiring's laws."""

import copy
import dataclasses
import math
import random
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np

from mrframe.algebra.monoid import Function, Monoid
from mrframe.algebra.semiring import Semiring
from mrframe.errors import LawError, UsageError

TRIPLES = 500  # all triples of up to seven states; a seeded sample beyond
LISTS, LONGEST_LIST = 200, 12  # that a sequential function is tried on, shortest first
ROUNDING_ULPS = 4096  # floats agree within this many units in the last place of the largest operand

_shown = reprlib.Repr()
_shown.maxother = _shown.maxstring = 80
_shown.maxtuple = _shown.maxlist = 12


def check_laws(
    monoid: Monoid | Semiring, samples: Iterable[Any], *, sequential: Function | None = None
) -> None:
    """Raise `LawError`, with a counterexample, if `monoid` breaks a law on these input values.

    Checked: the identity on both sides, associativity, commutativity if it is declared, that
    `update` agrees with `combine` and `lift`, and that `combine` leaves its second argument alone.
    Floats may differ by rounding. With several columns bound, each sample is a tuple.

    `sequential` is a function h of a list of values, to be shown to be what the monoid computes:
    h(xs + ys) == combine(h(xs), h(ys)), and h gives the monoid's own states. If the monoid has a
    `finalize`, h gives results instead, and must equal the monoid's however the list is cut.

    For a `Semiring` the samples are elements. Both operations are checked as monoids, and then
    distributivity and the annihilating zero, each from both sides.

    >>> check_laws(Monoid(0, lambda a, b: a - b, name="minus"), [1, 2])
    Traceback (most recent call last):
    mrframe.errors.LawError: minus() breaks the law combine(identity, a) == a: with a = 1, -1 != 1
    """
    if not isinstance(monoid, Monoid | Semiring):
        raise UsageError(f"check_laws takes a Monoid or a Semiring, not {monoid!r}")
    skips_none = isinstance(monoid, Monoid) and monoid._skips_none
    samples = [sample for sample in samples if sample is not None or not skips_none]
    if not samples:
        raise UsageError("check_laws needs at least one sample")
    if isinstance(monoid, Semiring):
        if sequential is not None:
            raise UsageError(f"sequential= is for a Monoid, and {monoid} is a Semiring")
        _check_semiring(monoid, samples)
        return
    if (first_pass := monoid._first_pass()) is not None:
        monoid = monoid._after_first_pass(first_pass.reduce(samples))
    checker = _Checker(monoid)
    checker.run([sample if len(monoid.columns) > 1 else (sample,) for sample in samples])
    if sequential is not None:
        checker.compare(sequential, samples)


def _check_semiring(semiring: Semiring, samples: list[Any]) -> None:
    zero, one = semiring.zero, semiring.one
    sums = _Checker(semiring.add.on(), semiring, "add", "zero")
    products = _Checker(Monoid(one, semiring.multiply), semiring, "multiply", "one")
    add, multiply, expect = sums.join, products.join, products.expect
    for a, b in product(samples[:LONGEST_LIST], repeat=2):
        multiply(a, b)  # says so if it raises
        semiring.multiply(left := copy.deepcopy(a), copy.deepcopy(b))
        if not agree(left, a, 0.0):
            raise products.broken("multiply(a, b) leaves a unchanged", left, a, a=a, b=b)
    for checker in sums, products:
        checker.run([(sample,) for sample in samples])
    for a in [*samples, one, zero]:
        expect("multiply(zero, a) == zero", multiply(zero, a), zero, a=a)
        expect("multiply(a, zero) == zero", multiply(a, zero), zero, a=a)
    for a, b, c in products.triples([*samples, one, zero]):
        law = "multiply(a, add(b, c)) == add(multiply(a, b), multiply(a, c))"
        terms = multiply(a, b), multiply(a, c)
        expect(law, multiply(a, add(b, c)), add(*terms), *terms, a=a, b=b, c=c)
        law = "multiply(add(a, b), c) == add(multiply(a, c), multiply(b, c))"
        terms = multiply(a, c), multiply(b, c)
        expect(law, multiply(add(a, b), c), add(*terms), *terms, a=a, b=b, c=c)


class _Checker:
    """Tests one monoid's laws. Errors name the semiring `owner`, if any, and use its terms."""

    def __init__(
        self,
        monoid: Monoid,
        owner: Semiring | None = None,
        combine: str = "combine",
        identity: str = "identity",
    ) -> None:
        self.monoid, self.owner = monoid, owner or monoid
        self.combine, self.identity = combine, identity
        self.random = random.Random(0)

    def run(self, rows: list[tuple[Any, ...]]) -> None:
        monoid, join = self.monoid, self.join
        lifted = [monoid._state(*copy.deepcopy(row)) for row in rows]
        # States of several values show faults that states of one value cannot.
        states = lifted + [join(a, self.random.choice(lifted)) for a in lifted]
        for a in [*states, monoid._empty()]:
            self.expect("combine(identity, a) == a", join(monoid.identity, a), a, a=a)
            self.expect("combine(a, identity) == a", join(a, monoid.identity), a, a=a)
        for a, b, c in self.triples(states):
            law = "combine(combine(a, b), c) == combine(a, combine(b, c))"
            self.expect(law, join(join(a, b), c), join(a, join(b, c)), a=a, b=b, c=c)
            if monoid.commutative:
                self.expect("combine(a, b) == combine(b, a)", join(a, b), join(b, a), a=a, b=b)
        if monoid.update is not None:
            for row, b in zip(rows, lifted, strict=True):
                for a in (monoid._empty(), self.random.choice(states)):
                    updated = monoid.update(copy.deepcopy(a), *copy.deepcopy(row))
                    law = "update(a, x) == combine(a, lift(x))"
                    self.expect(law, updated, join(a, b), a=a, x=row[0] if len(row) == 1 else row)

    def compare(self, h: Function, samples: list[Any]) -> None:
        monoid = self.monoid
        for size in sorted(self.random.choices(range(2, LONGEST_LIST), k=LISTS)):
            values, cut = self.random.choices(samples, k=size), self.random.randrange(1, size)
            xs, ys = values[:cut], values[cut:]
            whole, *halves = (h(copy.deepcopy(part)) for part in (values, xs, ys))
            if monoid.finalize is None:
                law = "h(xs + ys) == combine(h(xs), h(ys))"
                self.expect(law, whole, self.join(*halves), xs=xs, ys=ys)
            ours = monoid._result(self.join(*(monoid._fold(copy.deepcopy(p)) for p in (xs, ys))))
            if not agree(whole, ours, max(_magnitudes([whole, ours, values]), default=0.0)):
                raise self.broken("h(xs + ys) == the monoid's result", whole, ours, xs=xs, ys=ys)

    def triples(self, states: list[Any]) -> Iterable[Iterable[Any]]:
        if len(states) ** 3 <= TRIPLES:
            return product(states, repeat=3)
        return (self.random.choices(states, k=3) for _ in range(TRIPLES))

    def join(self, a: Any, b: Any) -> Any:
        right = copy.deepcopy(b)
        try:
            joined = self.monoid.combine(copy.deepcopy(a), right)
        except Exception as error:
            failure = f"{self.combine}({_shown.repr(a)}, {_shown.repr(b)}) raises {error!r}"
            raise LawError(f"{self.owner} cannot combine all its states: {failure}") from error
        if not agree(right, b, 0.0):
            raise self.broken("combine(a, b) leaves b unchanged", right, b, a=a, b=b)
        return joined

    def expect(self, law: str, left: Any, right: Any, *terms: Any, **operands: Any) -> None:
        """Raise unless both sides agree. `terms` are intermediates, which widen the tolerance."""
        scale = max(_magnitudes([left, right, *terms, *operands.values()]), default=0.0)
        if agree(left, right, scale):
            return
        # Two states may spell one result differently, as a compensated sum's do.
        if self.monoid.finalize is not None:
            try:
                results = [self.monoid.finalize(copy.deepcopy(state)) for state in (left, right)]
            except ArithmeticError:
                results = [left, right]
            if agree(results[0], results[1], scale):
                return
        raise self.broken(law, left, right, **operands)

    def broken(self, law: str, left: Any, right: Any, **operands: Any) -> LawError:
        given = ", ".join(f"{name} = {_shown.repr(value)}" for name, value in operands.items())
        found = f"{_shown.repr(left)} != {_shown.repr(right)}"
        law = law.replace("combine", self.combine).replace("identity", self.identity)
        return LawError(f"{self.owner} breaks the law {law}: with {given}, {found}")


def _parts(value: Any) -> Mapping[Any, Any] | None:
    """What a compound value is made of, or None if it is to be compared whole."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if type(value).__eq__.__qualname__ == "object.__eq__" and hasattr(value, "__dict__"):
        return dict(vars(value))
    return None


def _is_inexact(value: Any) -> bool:
    return isinstance(value, float | complex | np.inexact)


def _magnitudes(value: Any) -> Iterator[float]:
    if (parts := _parts(value)) is not None:
        for part in parts.values():
            yield from _magnitudes(part)
    elif _is_inexact(value) and math.isfinite(abs(value)):
        yield float(abs(value))


def agree(left: Any, right: Any, scale: float) -> bool:
    """Whether they are equal, but for the rounding of floats as large as `scale`."""
    ours, theirs = _parts(left), _parts(right)
    if ours is not None and theirs is not None:
        return set(ours) == set(theirs) and all(agree(ours[k], theirs[k], scale) for k in ours)
    if ours is not None or theirs is not None:
        return False
    if left == right or (left != left and right != right):
        return True
    inexact = [x for x in (left, right) if _is_inexact(x)]
    if not inexact or left is None or right is None:
        return False
    epsilon = max(float(np.finfo(type(x)).eps) for x in inexact)
    return bool(abs(left - right) <= ROUNDING_ULPS * epsilon * scale)
