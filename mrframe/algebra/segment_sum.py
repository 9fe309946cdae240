"""The maximum segment sum. A state is the best sum, prefix and suffix, and the total."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.algebra.builtin import Aggregate, plain
from mrframe.algebra.extrema import larger
from mrframe.algebra.integers import LOW_LIMIT
from mrframe.algebra.monoid import Binding, Input
from mrframe.errors import NumericError

Sums = tuple[Any, Any, Any, Any]


class MaxSegmentSum(Aggregate):
    """The largest sum of a run of consecutive values. The empty run counts, so it is at least 0.

    >>> MaxSegmentSum().reduce([3, -4, 2, -1, 6, -3])
    7
    """

    def __init__(self, column: Input | None = None) -> None:
        lift = lambda value: _sums_of(plain(value))  # noqa: E731
        super().__init__([column], (0,) * 4, _join, lift=lift, finalize=_best, commutative=False)

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        type_ = self._numeric(self._only(types))
        if pa.types.is_floating(type_):
            return Binding(
                self._variant(identity=(0.0,) * 4, lift=_sums_of), (type_,), pa.float64()
            )
        monoid = self._variant(combine=_join_integers, lift=_integer_sums_of)
        return Binding(monoid, (type_,), pa.int64())


def _sums_of(value: Any) -> Sums:
    best = larger(0, value)
    return best, best, best, value


def _join(a: Sums, b: Sums) -> Sums:
    best = larger(larger(a[0], b[0]), a[2] + b[1])
    return best, larger(a[1], a[3] + b[1]), larger(b[2], a[2] + b[3]), a[3] + b[3]


def _best(sums: Sums) -> Any:
    return sums[0]


def _bounded(value: Any) -> Any:
    if not -LOW_LIMIT < value < LOW_LIMIT:
        raise NumericError("a sum overflows; cast the column to float64")
    return value


def _integer_sums_of(value: Any) -> Sums:
    return _sums_of(np.int64(_bounded(value)))


def _join_integers(a: Sums, b: Sums) -> Sums:
    best, prefix, suffix, total = _join(a, b)
    return _bounded(best), prefix, suffix, _bounded(total)
