"""The six built-in semirings, and their specialisations for NumPy's number types."""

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
class MachineOps:
    """A built-in semiring's operations on machine numbers, and what bounds their results."""

    quick: Pair  # right for floats if no operand is NaN; one instruction each
    wide: Pair  # for integers that no float can hold
    # The most that a sum of so many products can come to, if no factors are larger than these.
    bound: Callable[[int, int, int], int]
    cycle: str | None = None  # the name of a cycle that improves a path without end


class Builtin(Semiring):
    """A built-in semiring over Python's numbers. `typed` specialises it for a NumPy type."""

    def __init__(self, name: str, zero: Any, one: Any, pair: Pair, ops: MachineOps) -> None:
        add = Monoid(zero, pair[0], commutative=True, compiled=True, name=name.partition("_")[0])
        super().__init__(add, pair[1], one, name=name)
        self._machine_ops = ops

    def __reduce__(self) -> str:
        return str(self.name)


class TypedSemiring(Semiring):
    """A built-in semiring specialised for one NumPy type. `typed` makes each one once."""

    def __init__(self, builtin: Builtin, dtype: np.dtype[Any], with_nan: bool) -> None:
        zero, one, ops = builtin.zero, builtin.one, builtin._machine_ops
        add, multiply = (builtin.add.combine, builtin.multiply) if with_nan else ops.quick
        if dtype == np.int64:
            add, multiply = ops.wide
            zero, one = (min(max(value, LOWEST), HIGHEST) for value in (zero, one))
        monoid = Monoid(dtype.type(zero), add, commutative=True, compiled=True)
        super().__init__(monoid, multiply, dtype.type(one), name=builtin.name)
        self._recipe = builtin, dtype, with_nan

    def __reduce__(self) -> Any:
        return typed, self._recipe

    @property
    def _is_light(self) -> bool:
        builtin = self._recipe[0]
        return (self.add.combine, self.multiply) == builtin._machine_ops.quick

    @property
    def _skips_zero(self) -> bool:
        """Only for integers: the float operations handle the zero themselves."""
        return isinstance(self.zero, np.integer) and super()._skips_zero


@cache
def typed(builtin: Builtin, dtype: np.dtype[Any], with_nan: bool) -> TypedSemiring:
    return TypedSemiring(builtin, dtype, with_nan)


def _below(total: Any, term: Any) -> Any:
    """The minimum, ignoring NaN, which arises only from the zero: inf + -inf, or 0 * inf."""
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
    """Add with infinities. The two never meet here, as one of them is the semiring's zero."""
    if a == HIGHEST or b == HIGHEST:
        return HIGHEST
    return LOWEST if a == LOWEST or b == LOWEST else _clamped_plus(a, b)


def _checked_plus(a: int, b: int) -> int:
    """Add, keeping the overflow mark if either operand has it."""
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
    MachineOps(
        (operator.add, operator.mul), (_checked_plus, _checked_times), lambda n, a, b: n * a * b
    ),
)
min_plus = Builtin(
    "min_plus",
    math.inf,
    0,
    (smaller, _plus_unless_inf),
    MachineOps(
        (_below, operator.add), (min, _extended_plus), lambda n, a, b: a + b, "negative cycle"
    ),
)
max_plus = Builtin(
    "max_plus",
    -math.inf,
    0,
    (larger, _plus_unless_minus_inf),
    MachineOps(
        (_above, operator.add), (max, _extended_plus), lambda n, a, b: a + b, "positive cycle"
    ),
)
max_times = Builtin(
    "max_times",
    0,
    1,
    (larger, _times_unless_zero),
    MachineOps(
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
    MachineOps((_above, _below), (max, min), lambda n, a, b: max(a, b)),
)
_LOGIC = operator.or_, operator.and_
or_and = Builtin("or_and", False, True, _LOGIC, MachineOps(_LOGIC, _LOGIC, lambda n, a, b: 1))
