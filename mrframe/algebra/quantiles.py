"""Quantiles: exact ones, which keep every value, and a sketch, which keeps counts by bucket.

The sketch is of DDSketch's kind. A value's bucket is its float64 with the low bits dropped, so
buckets are a fixed fraction wide, and a state depends on the values alone, not on their order.
"""

import math
import operator
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.algebra import times
from mrframe.algebra.builtin import Aggregate, checked
from mrframe.algebra.containers import append
from mrframe.algebra.monoid import Binding, Function, Input, Monoid
from mrframe.algebra.vectors import real

_MANTISSA_BITS = 52

Fractions = float | Sequence[float] | NDArray[Any]


class _Quantiles(Aggregate):
    """Base of the quantile aggregates. One state serves any number of fractions `q`."""

    def _ask_for(self, q: Fractions) -> None:
        q = q.tolist() if isinstance(q, np.ndarray) else q
        self._listed = isinstance(q, Sequence) and not isinstance(q, str | bytes) and len(q) > 0
        wanted = "a number from 0 to 1, or a sequence of one or more"
        self._fractions = tuple(
            float(checked("q", each, lambda q: 0 <= q <= 1, wanted))
            for each in (cast(Sequence[float], q) if self._listed else [q])
        )

    def _bound_to(self, buffer: str, type_: pa.DataType, **for_ticks: Function) -> Binding:
        """Bind to a ragged buffer. `for_ticks` are the functions that differ for times."""
        monoid: Monoid = self
        if times.is_time_type(type_):
            monoid, type_ = self._variant(**for_ticks), times.finer(type_)
        else:
            type_ = self._numeric(type_)
        each = type_ if times.is_time_type(type_) else pa.float64()
        return Binding(
            monoid, (type_,), pa.list_(each) if self._listed else each, ragged_buffer=buffer
        )


class Quantile(_Quantiles):
    """The `q` quantile, interpolated as by `numpy.quantile`; null when there are no values.

    With a sequence for `q`, a list of them. Times and durations keep their kind, as for `Mean`.

    >>> Quantile(q=0.25).reduce([4, 1, 3, 2])
    1.75
    >>> Quantile(q=[0, 0.5]).reduce([4, 1, 3, 2])
    [1.0, 2.5]
    """

    def __init__(self, column: Input | None = None, q: Fractions = 0.5) -> None:
        self._ask_for(q)
        finalize = partial(_quantiles, self._fractions, self._listed)
        super().__init__(
            [column], [], operator.iadd, update=append, finalize=finalize, compiled=False
        )

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        finalize = partial(_tick_quantiles, self._fractions, self._listed)
        return self._bound_to("quantile", self._only(types), finalize=finalize)


class Median(Quantile):
    """The middle value, or the mean of the middle two.

    >>> Median().reduce([3, 1, 2, 10])
    2.5
    """

    def __init__(self, column: Input | None = None) -> None:
        super().__init__(column, 0.5)


class ApproxQuantile(_Quantiles):
    """An approximate `q` quantile: the value of rank floor(q * (count - 1)), to `relative_error`.

    That bound always holds, but for subnormal numbers, and the result has the same bits for any
    order or split. At 1%, a state has at most 64 entries for each doubling that the values span.
    With a sequence for `q`, the result is a list.

    >>> round(ApproxQuantile(q=0.99).reduce(range(1001)))
    988
    """

    def __init__(
        self, column: Input | None = None, q: Fractions = 0.5, *, relative_error: float = 0.01
    ) -> None:
        error = checked("relative_error", relative_error, lambda e: 1e-9 <= e < 1, "from 1e-9 to 1")
        self._ask_for(q)
        self._dropped_bits = _MANTISSA_BITS - max(math.ceil(-math.log2(error)) - 1, 0)
        super().__init__(
            [column],
            Counter[int](),
            _add_counts,
            update=partial(_count_value, self._dropped_bits),
            finalize=partial(_estimates, self._fractions, self._listed, self._dropped_bits),
            compiled=False,
        )

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        type_ = self._only(types)
        if times.is_time_type(type_) and not pa.types.is_duration(type_):
            # An error that is relative to the time since 1970 would be months.
            raise self._refusal(type_, "numbers or durations (Quantile takes times)")
        update = partial(_count_ticks, self._dropped_bits)
        finalize = partial(_tick_estimates, self._fractions, self._listed, self._dropped_bits)
        return self._bound_to("sketch", type_, update=update, finalize=finalize)

    def _parameters(self) -> dict[str, Any]:
        return {"dropped_bits": self._dropped_bits}


def interpolated(low: Any, high: Any, fraction: Any) -> Any:
    """Interpolate between numbers or arrays. Next to an infinity it gives that; NumPy gives NaN."""
    with np.errstate(all="ignore"):
        width = np.subtract(high, low)
        between = np.where(fraction < 0.5, low + width * fraction, high - width * (1 - fraction))
        between = np.where(np.isfinite(width), between, low * (1 - fraction) + high * fraction)
    return np.where((fraction == 0) | (low == high), low, between)


def interpolated_ticks(low: Any, high: Any, fraction: Any) -> Any:
    """Interpolate between arrays of int64 without losing digits. A half rounds up."""
    width = (high - low).view(np.uint64).astype(np.longdouble)
    return low + np.floor(width * fraction + 0.5).astype(np.uint64).view(np.int64)


def nearest_ticks(estimates: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.rint(estimates).clip(-(2.0**63), np.nextafter(2.0**63, 0)).astype(np.int64)


def buckets_of(values: NDArray[np.float64], dropped_bits: int) -> NDArray[np.int64]:
    """Each value's sketch bucket. Buckets rise with the values; zero has its own, NaN the last."""
    bits = np.where(np.isnan(values), np.nan, values).view(np.int64)
    magnitudes = bits & np.int64(2**63 - 1)
    buckets: NDArray[np.int64] = (magnitudes >> dropped_bits) + (magnitudes > 0)
    buckets += np.isnan(values)
    return np.where(bits < 0, -buckets, buckets)


def middles_of(buckets: NDArray[np.int64], dropped_bits: int) -> NDArray[np.float64]:
    infinity = (0x7FF << _MANTISSA_BITS >> dropped_bits) + 1
    bits = (np.minimum(abs(buckets), infinity) - 1) << dropped_bits | 1 << dropped_bits - 1
    cases = [buckets == 0, abs(buckets) == infinity, buckets > infinity]
    sizes = np.select(cases, [0.0, np.inf, np.nan], bits.view(np.float64))
    return np.where(buckets < 0, -sizes, sizes)


def _quantiles(qs: Sequence[float], listed: bool, values: list[Any]) -> Any:
    if not values:
        return None
    if times.is_time(values[0]):
        origin = times.common_origin(map(times.origin_of, values))
        results = [times.from_ticks(count, origin) for count in _tick_quantiles(qs, True, values)]
        return results if listed else results[0]
    ordered = np.sort(list(map(real, values)))
    results = []
    for q in qs:
        rank, fraction = divmod(q * (len(values) - 1), 1)
        low, high = ordered[int(rank)], ordered[min(int(rank) + 1, len(values) - 1)]
        results.append(
            math.nan if np.isnan(ordered[-1]) else float(interpolated(low, high, fraction))
        )
    return results if listed else results[0]


def _tick_quantiles(qs: Sequence[float], listed: bool, values: list[Any]) -> Any:
    if not values:
        return None
    ordered = np.sort(np.array(list(map(times.ticks, values)), np.int64))
    ranks, fractions = np.divmod(np.array(qs) * (len(values) - 1), 1)
    low, high = (ordered.take(ranks.astype(np.int64) + step, mode="clip") for step in (0, 1))
    results = interpolated_ticks(low, high, fractions).tolist()
    return results if listed else results[0]


def _count_ticks(dropped_bits: int, counts: Counter[int], value: Any) -> Counter[int]:
    return _count_value(dropped_bits, counts, times.ticks(value))


def _count_value(dropped_bits: int, counts: Counter[int], value: Any) -> Counter[int]:
    counts[int(buckets_of(np.array([real(value)]), dropped_bits)[0])] += 1
    return counts


def _add_counts(a: Counter[int], b: Counter[int]) -> Counter[int]:
    a.update(b)
    return a


def _estimates(qs: Sequence[float], listed: bool, dropped_bits: int, counts: Counter[int]) -> Any:
    if not counts:
        return None
    buckets, sizes = np.array(sorted(counts.items())).T
    middles = middles_of(buckets, dropped_bits)
    chosen = np.searchsorted(sizes.cumsum(), [int(q * (counts.total() - 1)) for q in qs], "right")
    results = [math.nan] * len(qs) if np.isnan(middles[-1]) else middles[chosen].tolist()
    return results if listed else results[0]


def _tick_estimates(
    qs: Sequence[float], listed: bool, dropped_bits: int, counts: Counter[int]
) -> Any:
    found = _estimates(qs, listed, dropped_bits, counts)
    return None if found is None else nearest_ticks(np.array(found)).tolist()
