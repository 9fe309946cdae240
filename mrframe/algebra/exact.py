"""Exact float sums, by a superaccumulator: the sum as an integer multiple of 2**-1074.

Every float64 is such a multiple. The sum is kept in `LIMBS` signed words of 32 bits each, whose
spare bits let many terms be added before any carry moves. Integer addition is associative, so the
order of the terms cannot matter, and the total is rounded once. The method is Kulisch's long
accumulator, with Neal's deferred carries.
"""

import math
from typing import Any

import numpy as np

UNIT = -1074  # the exponent of bit 0
LIMB_BITS = 32
LIMBS = 69  # 2,098 bits for the values, and room for 2**63 of them
TOP_LIMB = (1024 - UNIT) // LIMB_BITS  # from this one on, a float may not hold what a limb does
# After the limbs: terms since the last carry, the kinds of float seen, and the count of values.
PENDING, SEEN, COUNT = LIMBS, LIMBS + 1, LIMBS + 2
SIZE = LIMBS + 3
FINITE, PLUS_INFINITY, MINUS_INFINITY = 1, 2, 4  # a NaN counts as both infinities

_MASK = (1 << LIMB_BITS) - 1
_MAX_PENDING = 1 << 28  # a term moves a limb by less than 2**33, and two states may be added

Accumulator = Any  # SIZE integers: an array when compiled, and a list in Python


def add_term(total: Accumulator, amount: int, exponent: int) -> None:
    """Add amount * 2**exponent."""
    limb, shift = divmod(exponent - UNIT, LIMB_BITS)
    low, high = (amount & _MASK) << shift, (amount >> LIMB_BITS) << shift
    total[limb] += low & _MASK
    total[limb + 1] += (low >> LIMB_BITS) + (high & _MASK)
    total[limb + 2] += high >> LIMB_BITS
    total[PENDING] += 1
    if total[PENDING] >= _MAX_PENDING:
        carry(total)


def add_float(total: Accumulator, value: float) -> None:
    if math.isfinite(value):
        exponent = max(math.frexp(value)[1] - 53, UNIT)
        add_term(total, int(math.ldexp(value, -exponent)), exponent)
        total[SEEN] |= FINITE
    else:
        total[SEEN] |= PLUS_INFINITY * (value != -math.inf) | MINUS_INFINITY * (value != math.inf)


def observe(total: Accumulator, value: float) -> Accumulator:
    add_float(total, value * 1.0)
    total[COUNT] += 1
    return total


def merge(a: Accumulator, b: Accumulator) -> Accumulator:
    seen = a[SEEN] | b[SEEN]
    for i in range(SIZE):
        a[i] += b[i]
    a[SEEN] = seen
    a[PENDING] += 1
    if a[PENDING] >= _MAX_PENDING:
        carry(a)
    return a


def carry(total: Accumulator) -> None:
    """Bring every limb but the last into range(2**32); the last then holds the sign."""
    for i in range(LIMBS - 1):
        total[i + 1] += total[i] >> LIMB_BITS
        total[i] &= _MASK
    total[PENDING] = 0


def take_sign(total: Accumulator) -> float:
    """Return the total's sign, and replace the total by its magnitude, with carries applied."""
    carry(total)
    if total[LIMBS - 1] >= 0:
        return 1.0
    for i in range(LIMBS):
        total[i] = -total[i]
    carry(total)
    return -1.0


def nonfinite(total: Accumulator) -> float:
    """What the infinities and NaNs add up to; 0.0 if there were none."""
    seen = total[SEEN]
    return (math.inf if seen & PLUS_INFINITY else 0.0) - (
        math.inf if seen & MINUS_INFINITY else 0.0
    )


def rounded(total: Accumulator) -> float:
    """Round the total to the nearest float64, ties to even. This destroys the accumulator."""
    special = nonfinite(total)
    if special != 0:
        return math.nan if special != special else special
    sign, top = take_sign(total), LIMBS - 1
    while top and not total[top]:
        top -= 1
    # Keep the leading 62 bits, and fold the rest into the last, which then only breaks ties.
    dropped = max(top * LIMB_BITS + math.frexp(float(total[top]))[1] - 62, 0)
    leading = 0
    for i in range(top + 1):
        shift = i * LIMB_BITS - dropped
        if shift >= 0:
            leading |= total[i] << shift
        else:
            kept = total[i] >> min(-shift, LIMB_BITS)
            leading |= kept | (kept << min(-shift, LIMB_BITS) != total[i])
    if math.frexp(float(leading))[1] + dropped + UNIT > 1024:
        return sign * math.inf
    return sign * math.ldexp(float(leading), dropped + UNIT)


def sum_of(total: Accumulator) -> float:
    return rounded(total.copy())


def mean_of(total: Accumulator) -> float | None:
    return sum_of(total) / total[COUNT] if total[COUNT] else None


def for_floats() -> dict[str, Any]:
    """The identity and functions of a compiled exact sum, except its `finalize`."""
    return {"identity": np.zeros(SIZE, np.int64), "combine": merge, "lift": None, "update": observe}


def for_python_values() -> dict[str, Any]:
    return {"identity": [0] * SIZE, "combine": merge, "lift": None, "update": _observe_python}


def _observe_python(total: Accumulator, value: Any) -> Accumulator:
    if isinstance(value, float | np.floating):
        return observe(total, float(value))
    if not isinstance(value, int | np.integer | np.bool_):
        raise TypeError(f"an exact sum takes floats and integers, not {value!r}")
    add_term(total, int(value), 0)
    total[COUNT] += 1
    return total


def python_sum_of(total: Accumulator) -> float:
    """The total as a float, or as an int if every term was an integer."""
    if total[SEEN]:
        return sum_of(total)
    return int(sum(limb << i * LIMB_BITS for i, limb in enumerate(total[:LIMBS])) >> -UNIT)
