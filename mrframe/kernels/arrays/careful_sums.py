"""`method="kahan"` and `method="exact"`, on any back end: its tree, with other monoids."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from mrframe.algebra.sums import KahanSum, Mean, Sum
from mrframe.errors import UsageError
from mrframe.kernels.arrays.operands import Operands

Reduction = Callable[[Any, int, int, bool], Any]  # operands, lanes, length, and whether whole

_FLOAT64 = np.dtype(np.float64)


def reductions(tree: Reduction, left: Reduction) -> dict[str, Reduction]:
    """A back end's methods, by name."""
    return {
        "tree": tree,
        "left": left,
        "kahan": partial(_kahan, tree),
        "exact": partial(_exact, tree),
    }


def _kahan(tree: Reduction, operands: Operands, lanes: int, length: int, whole: bool) -> Any:
    if not _is_float_sum(operands, "kahan"):
        return tree(operands, lanes, length, whole)
    sums = tree(operands.using(KahanSum(), _FLOAT64), lanes, length, whole)
    return sums if operands.name == "sum" else sums / (length or np.nan)


def _exact(tree: Reduction, operands: Operands, lanes: int, length: int, whole: bool) -> Any:
    if _is_float_sum(operands, "exact") or operands.name == "mean":
        operands = operands.using((Sum if operands.name == "sum" else Mean)(exact=True), _FLOAT64)
    else:
        operands = operands.using(Sum(), operands.dtype)  # exact, or it raises
    return tree(operands, lanes, length, whole)


def _is_float_sum(operands: Operands, method: str) -> bool:
    if operands.name not in ("sum", "mean"):
        raise UsageError(f"method={method!r} is for op='sum' or 'mean', not {operands.monoid}")
    return bool(operands.arrays[0].dtype.kind == "f")
