"""The histogram aggregate. A state is the counts (the bins..., below, above, NaN); states add."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from mrframe.algebra.builtin import Aggregate, blank, machine_dtype
from mrframe.algebra.extrema import Maybe, greatest, least
from mrframe.algebra.monoid import Binding, Input, Monoid
from mrframe.algebra.vectors import real
from mrframe.errors import UsageError

DEFAULT_BINS = 10
BELOW, ABOVE, NAN = -3, -2, -1
TICK_BITS = 20
TICKS = 1 << TICK_BITS

Counts = NDArray[np.int64]
Scaling = tuple[float, float, float, int]  # the first edge, ticks a unit, ticks in all, a margin
Extent = tuple[Maybe, Maybe]


class HistogramResult(NamedTuple):
    """A histogram's counts and edges, and how many values were below, above or NaN.

    Bin i counts edges[i] <= x < edges[i + 1]; the last bin includes its right edge.
    """

    counts: Counts
    edges: NDArray[Any]
    below: int
    above: int
    nan: int


class Histogram(Aggregate):
    """Counts of values by bin, as a `HistogramResult`. It bins exactly as `numpy.histogram` does.

    Give a number of equal `bins` over a `range`, or the `edges`. With neither a range nor edges,
    a first pass finds the range of the finite values in the whole input, which all keys share.

    >>> Histogram(edges=[0, 1, 2]).reduce([0, 1, 2, 3, float("nan")])
    HistogramResult(counts=array([1, 2]), edges=array([0, 1, 2]), below=0, above=1, nan=1)
    """

    def __init__(
        self,
        column: Input | None = None,
        *,
        bins: int | ArrayLike | None = None,
        range: tuple[float, float] | None = None,
        edges: ArrayLike | None = None,
    ) -> None:
        super().__init__([column], None, operator.iadd)
        if edges is not None:
            if bins is not None:
                raise UsageError("a Histogram takes bins or edges, not both")
            bins = np.atleast_1d(edges)
        self._bins = _checked_bins(DEFAULT_BINS if bins is None else bins)
        self._range = range
        self._extremes: tuple[Any, ...] | None = None  # what the first pass found
        if range is not None and not isinstance(self._bins, int):
            raise UsageError("a Histogram takes a range or edges, not both")
        self._define_for_python()

    def _define_for_python(self) -> None:
        vars(self).update(self._definition(np.dtype(np.float64)))
        self.update = partial(_count_python, self.update)

    def _definition(self, dtype: np.dtype[Any]) -> dict[str, Any]:
        """The monoid's parts for data of this type: as in NumPy, float32 gets float32 edges."""
        if isinstance(self._bins, int):
            sample = np.array(self._extremes or (), dtype)
            try:
                with np.errstate(over="raise"):
                    edges = np.histogram_bin_edges(sample, self._bins, self._range)
            except (ValueError, TypeError, FloatingPointError) as error:
                span = self._range or self._extremes
                raise UsageError(f"{self} cannot bin the range {span}: {error}") from None
        else:
            edges = self._bins
        return {
            "identity": np.zeros(len(edges) - 1 - BELOW, np.int64),
            "update": partial(_count_value, edges, _scaling(edges)),
            "finalize": partial(_present, edges),
        }

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        type_ = self._numeric(self._only(types))
        return Binding(self._variant(**self._definition(np.dtype(machine_dtype(type_)))), (type_,))

    def _first_pass(self) -> Monoid | None:
        known = self._range is not None or self._extremes is not None
        return None if known or not isinstance(self._bins, int) else _FiniteExtent(self)

    def _after_first_pass(self, finding: Any) -> Monoid:
        informed = self.on(*self.columns)
        informed._extremes = tuple(value for seen, value in finding if seen)
        informed._define_for_python()
        return informed

    def _parameters(self) -> dict[str, Any]:
        edges = np.histogram_bin_edges([], self._bins, self._range)
        return {"edges": [repr(float(edge)) for edge in edges]}


class _FiniteExtent(Aggregate):
    """A histogram's first pass, which finds the least and the greatest finite value."""

    def __init__(self, histogram: Histogram) -> None:
        super().__init__(histogram.columns, ((False, 0),) * 2, _widest, lift=_extent)
        self.name = histogram.name

    def _bind(self, types: Sequence[pa.DataType]) -> Binding:
        type_ = self._numeric(self._only(types))
        nothing = (False, blank(type_))
        return Binding(self._variant(identity=(nothing, nothing)), (type_,))


def _extent(value: Any) -> Extent:
    point = (math.isfinite(float(value)), value)
    return point, point


def _widest(a: Extent, b: Extent) -> Extent:
    return least(a[0], b[0]), greatest(a[1], b[1])


def _checked_bins(bins: int | ArrayLike) -> int | NDArray[Any]:
    given = np.array(bins)
    if given.ndim == 0:
        if given.dtype.kind not in "iu" or given < 1:
            raise UsageError(f"a Histogram's bins must be a positive integer, not {bins!r}")
        return int(given)
    numeric = given.ndim == 1 and given.dtype.kind in "iuf"
    if not (numeric and len(given) > 1 and np.all(given[:-1] <= given[1:])):
        raise UsageError(f"a Histogram's edges must be two or more rising numbers, not {bins!r}")
    return given


def _scaling(edges: NDArray[Any]) -> Scaling:
    """The linear map from a value to its position, in `TICKS` a bin, that spares a search.

    At every edge it is right to within `margin`, so any farther from an edge it gives the bin.
    """
    places, ticks = edges.astype(np.float64), np.arange(len(edges)) * float(TICKS)
    with np.errstate(all="ignore"):
        scale = ticks[-1] / (places[-1] - places[0])
        margin = np.abs((places - places[0]) * scale - ticks).max() + 2
    if not margin < TICKS / 2:
        return 0.0, 0.0, 0.0, 0
    return float(places[0]), float(scale), float(ticks[-1]), int(margin)


def _count_value(edges: NDArray[Any], scaling: Scaling, counts: Counts, value: Any) -> Counts:
    low, scale, end, margin = scaling
    position, slot = (value - low) * scale, 0
    if 0 < position < end:
        tick = int(position)
        slot = tick >> TICK_BITS & 0x7FFFFFFF  # tells the compiler that it is not negative
        if (tick + margin) & (TICKS - 1) >= 2 * margin:
            counts[slot] += 1
            return counts
    last = len(edges) - 2
    if not edges[0] <= value <= edges[last + 1]:
        slot = NAN if value != value else BELOW if value < edges[0] else ABOVE
    elif not edges[slot] <= value < edges[slot + 1]:
        slot = min(int(np.searchsorted(edges, value, side="right")) - 1, last)
    counts[slot] += 1
    return counts


def _count_python(count: Any, counts: Counts, value: Any) -> Counts:
    """Convert first: a Decimal cannot be multiplied by a float, and a float32 would stay one."""
    return count(counts, value if isinstance(value, int) else real(value))  # type: ignore[no-any-return]


def _present(edges: NDArray[Any], counts: Counts) -> HistogramResult:
    below, above, nan = int(counts[BELOW]), int(counts[ABOVE]), int(counts[NAN])
    return HistogramResult(counts[:BELOW].copy(), edges.copy(), below, above, nan)
