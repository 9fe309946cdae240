"""Monoids for `op="sum"` and the like, with NumPy's result types and its wrapping integers."""

import math
import operator
from functools import cache
from typing import Any

import numpy as np

from mrframe.algebra.extrema import larger, smaller
from mrframe.algebra.monoid import Monoid
from mrframe.algebra.sums import Total, add_totals, total_of
from mrframe.errors import UsageError

NAMES = ("sum", "prod", "min", "max", "mean")


@cache
def named_monoid(name: str, dtype: np.dtype[Any]) -> tuple[Monoid, np.dtype[Any]]:
    """The monoid for an array of this type, and the type of its results."""
    if name not in NAMES:
        raise UsageError(f"op must be a Monoid or one of {', '.join(NAMES)}, not {name!r}")
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise UsageError(f"{name} takes booleans, integers or floats, not {dtype}")
    result = np.asarray(getattr(np, name)(np.ones(1, dtype))).dtype
    number = np.float32 if result == np.float16 else result.type
    low, high = _extremes(result)
    identity, combine, functions = {
        "sum": (number(0), operator.add, {}),
        "prod": (number(1), operator.mul, {}),
        "min": (number(high), smaller, {}),
        "max": (number(low), larger, {}),
        "mean": ((0, 0.0), add_totals, {"lift": total_of, "finalize": _mean_or_nan}),
    }[name]
    monoid = Monoid(identity, combine, **functions, commutative=True, compiled=True, name=name)
    return monoid, result


def _extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-math.inf, math.inf)


def _mean_or_nan(total: Total) -> Any:
    return total[1] / total[0] if total[0] else math.nan
