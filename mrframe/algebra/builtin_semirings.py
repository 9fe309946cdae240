"""The six built-in semirings, each with the forms that it takes on a machine's numbers."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from mrframe.algebra.extrema import larger, smaller
from mrframe.algebra.monoid import Function, Monoid
from mrframe.algebra.semiring import Semiring

# In int64, the ends are the infinities, and their neighbours mark a result that does not fit.
HIGHEST, LOWEST = 2**63 - 1, -(2**63)
TOO_HIGH, TOO_LOW = HIGHEST - 1, LOWEST + 1

Pair = tuple[Function, Function]  # an add and a multiply


@dataclass(frozen=True)
class Forms:
    quick: Pair  # right for floats if no operand is NaN; one instruction each
    wide: Pair  # for integers that no float can hold
    # The most that a sum of so many products can come to, if no factors are larger than these.
    bound: Callable[[int, int, int], int]
    cycle: str | None = None  # the kind that makes every path through it better, without end


class Builtin(Semiring):
    """As constructed it works on Python's numbers; `typed` readies it for one of NumPy's types."""

    def __init__(self, name: str, zero: Any, one: Any, pair: Pair, forms: Forms) -> None:
        add = Monoid(zero, pair[0], commutative=True, compiled=True, name=name.partition("_")[0])
        super().__init__(add, pair[1], one, name=name)
        self._forms = forms

    def __reduce__(self) -> str:
        return str(self.name)


class Typed(Semiring):
    """A built-in as it is compiled for one type. Each is made once, by `typed`."""

    def __init__(self, builtin: Builtin, dtype: np.dtype[Any], with_nan: bool) -> None:
        zero, one, forms = builtin.zero, builtin.one, builtin._forms
        add, multiply = (builtin.add.combine, builtin.multiply) if with_nan else forms.quick
        if dtype == np.int64:
            add, multiply = forms.wide
            zero, one = (min(max(value, LOWEST), HIGHEST) for value in (zero, one))
        monoid = Monoid(dtype.type(zero), add, commutative=True, compiled=True)
        super().__init__(monoid, multiply, dtype.type(one), name=builtin.name)
        self._recipe = builtin, dtype, with_nan

    def __reduce__(self) -> Any:
        return typed, self._recipe

    @property
    def _is_light(self) -> bool:
        builtin = self._recipe[0]
        return (self.add.combine, self.multiply) == builtin._forms.quick

    @property
    def _skips_zero(self) -> bool:
        """The functions for floats see to the zero themselves."""
        return isinstance(self.zero, np.integer) and super()._skips_zero


@cache
def typed(builtin: Builtin, dtype: np.dtype[Any], with_nan: bool) -> Typed:
    return Typed(builtin, dtype, with_nan)


def _below(total: Any, term: Any) -> Any:
    """Passes over a NaN, which among numbers comes only of the zero: inf + -inf, or 0 * inf."""
    return term if term < total else total


def _above(total: Any, term: Any) -> Any:
    return term if term > total else total


def _plus_unless_inf(a: Any, b: Any) -> Any:
    return math.inf if a == math.inf or b == math.inf else a + b


def _plus_unless_minus_inf(a: Any, b: Any) -> Any:
    return -math.inf if a == -math.inf or b == -math.inf else a + b


def _times_unless_zero(a: Any, b: Any) -> Any:
    return 0.0 if a == 0 or b == 0 else a * b


def _min_unless_minus_inf(a: Any, b: Any) -> Any:
    return -math.inf if a == -math.inf or b == -math.inf else smaller(a, b)


def _clamped_plus(a: int, b: int) -> int:
    if b >= 0:
        return TOO_HIGH if a >= TOO_HIGH - b else a + b
    return TOO_LOW if a <= TOO_LOW - b else a + b


def _extended_plus(a: int, b: int) -> int:
    """The two infinities never meet here, as one of them is the zero."""
    if a == HIGHEST or b == HIGHEST:
        return HIGHEST
    return LOWEST if a == LOWEST or b == LOWEST else _clamped_plus(a, b)


def _checked_plus(a: int, b: int) -> int:
    """What has once not fitted stays so."""
    if max(a, b) >= TOO_HIGH or min(a, b) <= TOO_LOW:
        return TOO_HIGH
    return _clamped_plus(a, b)


def _checked_times(a: int, b: int) -> Any:
    wrapped = np.int64(np.uint64(a) * np.uint64(b))  # a multiple of 2**64 away, if it is wrong
    fits = abs(float(a) * float(b) - float(wrapped)) < 2.0**62
    return wrapped if fits and wrapped < TOO_HIGH else TOO_HIGH


plus_times = Builtin(
    "plus_times",
    0,
    1,
    (operator.add, operator.mul),
    Forms((operator.add, operator.mul), (_checked_plus, _checked_times), lambda n, a, b: n * a * b),
)
min_plus = Builtin(
    "min_plus",
    math.inf,
    0,
    (smaller, _plus_unless_inf),
    Forms((_below, operator.add), (min, _extended_plus), lambda n, a, b: a + b, "negative cycle"),
)
max_plus = Builtin(
    "max_plus",
    -math.inf,
    0,
    (larger, _plus_unless_minus_inf),
    Forms((_above, operator.add), (max, _extended_plus), lambda n, a, b: a + b, "positive cycle"),
)
max_times = Builtin(
    "max_times",
    0,
    1,
    (larger, _times_unless_zero),
    Forms(
        (_above, operator.mul),
        (max, _checked_times),
        lambda n, a, b: a * b,
        "cycle whose product is over 1",
    ),
)
max_min = Builtin(
    "max_min",
    -math.inf,
    math.inf,
    (larger, _min_unless_minus_inf),
    Forms((_above, _below), (max, min), lambda n, a, b: max(a, b)),
)
_LOGIC = operator.or_, operator.and_
or_and = Builtin("or_and", False, True, _LOGIC, Forms(_LOGIC, _LOGIC, lambda n, a, b: 1))
