"""Covariance and correlation. A state is each variable's spread, and their sum of products."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from mrframe.algebra.builtin import Aggregate, checked_ddof, paired
from mrframe.algebra.moments import variance
from mrframe.algebra.monoid import Binding, Function, Input
from mrframe.algebra.vectors import real

Joint = tuple[int, float, float, float, float, float]  # count; means; xx, yy and xy about them

_NOTHING = (0, 0.0, 0.0, 0.0, 0.0, 0.0)


class _Bivariate(Aggregate):
    """Base of the aggregates of two numeric columns, which differ only in `finalize`."""

    def __init__(self, x: Input | None, y: Input | None, finalize: Function) -> None:
        lift = paired(lambda x, y: _joint_of(real(x), real(y)), _NOTHING)
        super().__init__([x, y], _NOTHING, _merge, lift=lift, finalize=finalize)

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        inputs = tuple(self._numeric(type_, i) for i, type_ in enumerate(self._inputs(types, 2)))
        return Binding(self._variant(lift=_joint_of), inputs, pa.float64())


class Covariance(_Bivariate):
    """The covariance of two columns, with the divisor count - ddof; null unless that is positive.

    >>> Covariance().reduce([(1, 2), (3, 6)])
    4.0
    """

    def __init__(self, x: Input | None = None, y: Input | None = None, *, ddof: float = 1) -> None:
        super().__init__(x, y, partial(variance, checked_ddof(ddof)))


class Correlation(_Bivariate):
    """Pearson's correlation coefficient of two columns; null if either is constant.

    >>> Correlation().reduce([(1, 8), (3, 4), (2, 6)])
    -1.0
    """

    def __init__(self, x: Input | None = None, y: Input | None = None) -> None:
        super().__init__(x, y, _correlation)


def _joint_of(first: Any, second: Any) -> Joint:
    x, y = first * 1.0, second * 1.0
    return 1, x, y, x - x, y - y, (x - x) * (y - y)


def _merge(a: Joint, b: Joint) -> Joint:
    if a[0] == 0 or b[0] == 0:
        return b if a[0] == 0 else a
    count, dx, dy = a[0] + b[0], b[1] - a[1], b[2] - a[2]
    share = b[0] / count
    weight = a[0] * share
    xx, yy = a[3] + b[3] + dx * dx * weight, a[4] + b[4] + dy * dy * weight
    return count, a[1] + dx * share, a[2] + dy * share, xx, yy, a[5] + b[5] + dx * dy * weight


def _correlation(state: Joint) -> float | None:
    if state[3] == 0 or state[4] == 0:
        return None
    r = state[5] / state[3] * math.sqrt(state[3]) / math.sqrt(state[4])
    return math.copysign(1.0, r) if abs(r) > 1 else r
