"""Monoids and their laws. Nothing here knows how a reduction is run."""

from mrframe.algebra.extrema import Max, Min
from mrframe.algebra.histogram import Histogram, HistogramResult
from mrframe.algebra.laws import check_laws
from mrframe.algebra.moments import Mean, Std, Var
from mrframe.algebra.monoid import Monoid
from mrframe.algebra.sums import Count, Sum

__all__ = [
    "Count",
    "Histogram",
    "HistogramResult",
    "Max",
    "Mean",
    "Min",
    "Monoid",
    "Std",
    "Sum",
    "Var",
    "check_laws",
]
