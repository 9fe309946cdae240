"""The states of sums, means and extremes of decimals, as machine integers.

A decimal of over 18 digits reaches a monoid as the two words of its unscaled value. A state holds
it as three *limbs*, (a, b, c) for a * 2**124 + b * 2**62 + c, of which only the first is signed. So
limbs add without overflow in any order, and compare as the numbers do.
"""

import numpy as np

from mrframe.algebra.integers import LOW_BITS, LOW_LIMIT, Wide
from mrframe.errors import NumericError

Limbs = tuple[int, int, int]
Maybe = tuple[bool, Limbs]
Words = tuple[np.int64, np.int64]

ZERO = 0, 0, 0
_MASK, _SPARE = LOW_LIMIT - 1, 64 - LOW_BITS


def limbs_of(number: int) -> Limbs:
    return number >> 2 * LOW_BITS, number >> LOW_BITS & _MASK, number & _MASK


_LEAST, _GREATEST = limbs_of(1 - 10**38), limbs_of(10**38 - 1)


def from_words(low: int, high: int) -> Limbs:
    middle = (high << _SPARE | low >> LOW_BITS & (1 << _SPARE) - 1) & _MASK
    return high >> LOW_BITS - _SPARE, middle, low & _MASK


def add(a: Limbs, b: Limbs) -> Limbs:
    low = a[2] + b[2]
    middle = a[1] + b[1] + (low >> LOW_BITS)
    return a[0] + b[0] + (middle >> LOW_BITS), middle & _MASK, low & _MASK


def as_words(number: Limbs) -> Words:
    """The two's-complement words, low first, as Arrow stores a decimal."""
    if not (_at_most(_LEAST, number) and _at_most(number, _GREATEST)):
        raise NumericError("the sum overflows 38 digits; cast the column to float64")
    top, middle = np.int64(number[0]), np.int64(number[1])
    return middle << LOW_BITS | number[2], top << LOW_BITS - _SPARE | middle >> _SPARE


def counted(low: int, high: int) -> tuple[int, Limbs]:
    return 1, from_words(low, high)


def add_counted(a: tuple[int, Limbs], b: tuple[int, Limbs]) -> tuple[int, Limbs]:
    return a[0] + b[0], add(a[1], b[1])


def mean(unit: float, state: tuple[int, Limbs]) -> float | None:
    """`unit` is what the unscaled value of 1 is."""
    count, (top, middle, low) = state
    if top < 0:  # negated, so that no limb cancels another
        return -_as_float(add((~top, ~middle & _MASK, ~low & _MASK), (0, 0, 1))) / (count * unit)
    return _as_float((top, middle, low)) / (count * unit) if count else None


def short_mean(unit: float, state: tuple[int, Wide]) -> float | None:
    """As `mean`, of decimals that are short enough to be one word."""
    count, (high, low) = state
    return mean(unit, (count, (high >> LOW_BITS, high & _MASK, low)))


def just(low: int, high: int) -> Maybe:
    return True, from_words(low, high)


def least(a: Maybe, b: Maybe) -> Maybe:
    return a if not b[0] or (a[0] and _at_most(a[1], b[1])) else b


def greatest(a: Maybe, b: Maybe) -> Maybe:
    return a if not b[0] or (a[0] and _at_most(b[1], a[1])) else b


def picked(state: Maybe) -> Words | None:
    return as_words(state[1]) if state[0] else None


def _at_most(a: Limbs, b: Limbs) -> bool:
    return a[0] < b[0] or (a[0] == b[0] and (a[1] < b[1] or (a[1] == b[1] and a[2] <= b[2])))


def _as_float(number: Limbs) -> float:
    return (float(number[0]) * LOW_LIMIT + number[1]) * LOW_LIMIT + number[2]
