"""Mean, variance and standard deviation.

Variance keeps (count, mean, sum of squared deviations from the mean) and merges two such states
by Chan, Golub and LeVeque's formula. It never subtracts two large sums, so it stays accurate when
the mean dwarfs the spread.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from mrframe.algebra.builtin import Aggregate, plain
from mrframe.algebra.monoid import Binding, Function
from mrframe.errors import UsageError

Total = tuple[int, Any]
Spread = tuple[int, float, float]


class Mean(Aggregate):
    """The arithmetic mean; null when there are no values.

    >>> Mean().reduce([1, 2, None])
    1.5
    """

    def __init__(self, column: str | None = None) -> None:
        super().__init__([column], (0, 0), _add_totals, lift=_plain_total, finalize=_mean)

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        monoid = self._variant(identity=(0, 0.0), lift=_total)
        return Binding(monoid, (self._numeric(self._only(types)),), pa.float64())


class _Dispersion(Aggregate):
    def __init__(self, column: str | None, ddof: float, finalize: Function) -> None:
        if not isinstance(ddof := plain(ddof), int | float) or not ddof >= 0:
            raise UsageError(f"ddof must be a number that is not negative, not {ddof!r}")
        super().__init__(
            [column],
            (0, 0.0, 0.0),
            _merge_spreads,
            lift=_spread,
            update=_observe,
            finalize=partial(finalize, float(ddof)),
        )


class Var(_Dispersion):
    """The variance, with the divisor count - ddof; null unless that is positive.

    >>> Var().reduce([1e9 + 4, 1e9 + 7, 1e9 + 13, 1e9 + 16])
    30.0
    """

    def __init__(self, column: str | None = None, *, ddof: float = 1) -> None:
        super().__init__(column, ddof, _variance)


class Std(_Dispersion):
    """The square root of `Var`.

    >>> Std(ddof=0).reduce([2, 4, 4, 4, 5, 5, 7, 9])
    2.0
    """

    def __init__(self, column: str | None = None, *, ddof: float = 1) -> None:
        super().__init__(column, ddof, _deviation)


def _total(value: Any) -> Total:
    return 1, value


def _plain_total(value: Any) -> Total:
    return _total(plain(value))


def _add_totals(a: Total, b: Total) -> Total:
    return a[0] + b[0], a[1] + b[1]


def _mean(state: Total) -> Any:
    return state[1] / state[0] if state[0] else None


def _spread(value: Any) -> Spread:
    x = float(value)
    return 1, x, x - x  # an infinity's deviation is NaN


def _observe(state: Spread, value: Any) -> Spread:
    """Welford's step."""
    count, x = state[0] + 1, float(value)
    delta = x - state[1]
    mean = state[1] + delta / count
    return count, mean, state[2] + delta * (x - mean)


def _merge_spreads(a: Spread, b: Spread) -> Spread:
    if a[0] == 0 or b[0] == 0:
        return b if a[0] == 0 else a
    count, delta = a[0] + b[0], b[1] - a[1]
    shift = delta * (b[0] / count)
    return count, a[1] + shift, a[2] + b[2] + delta * shift * a[0]


def _variance(ddof: float, state: Spread) -> float | None:
    return state[2] / (state[0] - ddof) if state[0] > ddof else None


def _deviation(ddof: float, state: Spread) -> float | None:
    return math.sqrt(state[2] / (state[0] - ddof)) if state[0] > ddof else None
