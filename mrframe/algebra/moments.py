"""Variance, skewness and kurtosis.

A state is the count, the mean, and the sums of powers of the deviations from that mean. Two merge
by the formulas of Chan, Golub and LeVeque, and of Pébay. No two large sums are ever subtracted, so
the results stay accurate when the mean dwarfs the spread.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from mrframe.algebra.builtin import Aggregate, checked_ddof
from mrframe.algebra.monoid import Binding, Function, Input
from mrframe.algebra.vectors import Coordinatewise, finished, real

Spread = tuple[int, float, float]
Shape = tuple[int, float, float, float, float]


class _Dispersion(Coordinatewise):
    """Base of Var and Std. The state is the count, the mean and the sum of squared deviations."""

    def __init__(self, column: Input | None, ddof: float, finalize: Function) -> None:
        self._typed_finalize = typed = partial(finalize, checked_ddof(ddof))
        super().__init__(
            [column],
            (0, 0.0, 0.0),
            merge_spreads,
            lift=lambda value: spread_of(real(value)),
            update=lambda state, value: _observe(state, real(value)),
            finalize=partial(_python_result, typed),
        )

    def _bind_number(self, type_: pa.DataType) -> Binding:
        monoid = self._variant(lift=spread_of, update=_observe, finalize=self._typed_finalize)
        return Binding(monoid, (self._numeric(type_),), pa.float64())


class Var(_Dispersion):
    """The variance of numbers or vectors, with the divisor count - ddof; null unless that is > 0.

    >>> Var().reduce([1e9 + 4, 1e9 + 7, 1e9 + 13, 1e9 + 16])
    30.0
    """

    def __init__(self, column: Input | None = None, *, ddof: float = 1) -> None:
        super().__init__(column, ddof, variance)


class Std(_Dispersion):
    """The standard deviation: the square root of `Var`.

    >>> Std(ddof=0).reduce([2, 4, 4, 4, 5, 5, 7, 9])
    2.0
    """

    def __init__(self, column: Input | None = None, *, ddof: float = 1) -> None:
        super().__init__(column, ddof, _deviation)


class _Standardised(Aggregate):
    """Base of Skewness and Kurtosis. The state has the central moments up to the fourth."""

    def __init__(self, column: Input | None, finalize: Function) -> None:
        lift = lambda value: _shape_of(real(value))  # noqa: E731
        super().__init__(
            [column], (0, 0.0, 0.0, 0.0, 0.0), _merge_shapes, lift=lift, finalize=finalize
        )

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        type_ = self._numeric(self._only(types))
        return Binding(self._variant(lift=_shape_of), (type_,), pa.float64())


class Skewness(_Standardised):
    """The skewness, as `scipy.stats.skew`; null if the values are all equal, or too few to unbias.

    >>> Skewness().reduce([1, 2, 3])
    0.0
    """

    def __init__(self, column: Input | None = None, *, bias: bool = True) -> None:
        super().__init__(column, partial(_skewness, bool(bias)))


class Kurtosis(_Standardised):
    """The excess kurtosis, as `scipy.stats.kurtosis`; null where `Skewness` would be.

    >>> Kurtosis().reduce([0, 1])
    -2.0
    """

    def __init__(self, column: Input | None = None, *, bias: bool = True) -> None:
        super().__init__(column, partial(_kurtosis, bool(bias)))


def spread_of(value: Any) -> Spread:
    x = value * 1.0
    return 1, x, x - x  # an infinity's deviation is NaN


def _observe(state: Spread, value: Any) -> Spread:
    """Welford's step."""
    count, delta = state[0] + 1, value - state[1]
    mean = state[1] + delta / count
    return count, mean, state[2] + delta * (value - mean)


def merge_spreads(a: Spread, b: Spread) -> Spread:
    if a[0] == 0 or b[0] == 0:
        return b if a[0] == 0 else a
    count, delta = a[0] + b[0], b[1] - a[1]
    shift = delta * (b[0] / count)
    return count, a[1] + shift, a[2] + b[2] + delta * shift * a[0]


def variance(ddof: float, state: tuple[float, ...]) -> float | None:
    """The variance or covariance, from a state that runs from a count to a sum of products."""
    return state[-1] / (state[0] - ddof) if state[0] > ddof else None


def _deviation(ddof: float, state: Spread) -> Any:
    return (state[2] / (state[0] - ddof)) ** 0.5 if state[0] > ddof else None


def _python_result(finalize: Function, state: Spread) -> Any:
    return finished(finalize(state))


def _shape_of(value: Any) -> Shape:
    count, mean, zero = spread_of(value)
    return count, mean, zero, zero, zero


def _merge_shapes(a: Shape, b: Shape) -> Shape:
    if a[0] == 0 or b[0] == 0:
        return b if a[0] == 0 else a
    count, mean, m2 = merge_spreads(a[:3], b[:3])
    delta, wa, wb = b[1] - a[1], a[0] / count, b[0] / count
    between = delta * delta * wa * b[0]
    m3 = a[3] + b[3] + delta * (between * (wa - wb) + 3 * (wa * b[2] - wb * a[2]))
    within = 6 * (wa * wa * b[2] + wb * wb * a[2]) + between * (wa * wa - wa * wb + wb * wb)
    return count, mean, m2, m3, a[4] + b[4] + delta * (delta * within + 4 * (wa * b[3] - wb * a[3]))


def _skewness(bias: bool, state: Shape) -> float | None:
    n, m2 = float(state[0]), state[2]
    if m2 == 0 or (n < 3 and not bias):
        return None
    skewness = state[3] / m2 * math.sqrt(n / m2)
    return skewness if bias else skewness * math.sqrt(n * (n - 1)) / (n - 2)


def _kurtosis(bias: bool, state: Shape) -> float | None:
    n, m2 = float(state[0]), state[2]
    if m2 == 0 or (n < 4 and not bias):
        return None
    excess = state[4] / m2 * n / m2 - 3
    return excess if bias else ((n + 1) * excess + 6) * (n - 1) / ((n - 2) * (n - 3))
