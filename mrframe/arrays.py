"""Reductions and scans of NumPy arrays, in this process.

`op` is "sum", "prod", "min", "max", "mean" or any `Monoid`. The names follow NumPy's rules for
types, so their integers wrap. A monoid of several columns takes a tuple of arrays, one for each.
"""

import math
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, NDArray

from mrframe.algebra import schedules
from mrframe.algebra.monoid import Monoid
from mrframe.errors import UsageError
from mrframe.kernels import array_methods
from mrframe.kernels.operands import Operands, checked_array

__all__ = ["expand", "reduce", "reduce_by_key", "scan", "segmented_reduce", "segmented_scan"]

Op = str | Monoid
Values = ArrayLike | tuple[ArrayLike, ...]
Axes = int | tuple[int, ...]


def reduce(
    x: Values,
    op: Op = "sum",
    *,
    method: Literal["tree", "left", "kahan", "exact"] = "tree",
    axis: Axes | None = None,
    keepdims: bool = False,
) -> Any:
    """Reduce all of `x`, or along some axes. With nothing to reduce, the result is the identity's.

    "tree" has a fixed shape, and pairs neighbours unless the monoid is commutative. "left" folds
    from the first element, in the input's own type. "kahan" is a compensated float sum, and
    "exact" one that is rounded only once, as by `math.fsum`; both give float64.
    """
    _require("method", method, array_methods.REDUCTIONS)
    operands = Operands(x, op)
    axes = _axes(axis, operands.shape)
    kept = [i for i in range(len(operands.shape)) if i not in axes]
    lanes, length = (math.prod(operands.shape[i] for i in part) for part in (kept, axes))
    whole = not (kept or keepdims)
    result = array_methods.REDUCTIONS[method](
        operands.transposed([*kept, *axes], length), lanes, length, whole
    )
    if whole:
        return result
    shape = [1 if i in axes else n for i, n in enumerate(operands.shape) if keepdims or i in kept]
    return result.reshape(*shape, *result.shape[1:])


def scan(
    x: Values,
    op: Op = "sum",
    *,
    exclusive: bool = False,
    axis: int | None = None,
    method: Literal["left", "pairwise", "blelloch", "hillis_steele"] = "left",
) -> NDArray[Any]:
    """Running results: each of all the elements up to its own or, if `exclusive`, before it.

    With no `axis`, `x` is flattened. "left" is one pass; the other methods are the classic
    parallel schedules, which combine in other orders and take longer on one core.
    """
    _require("method", method, ["left", *schedules.SCANS])
    if isinstance(axis, tuple | list):
        raise UsageError(f"a scan runs along one axis, not {axis}")
    operands = Operands(x, op)
    along = _axes(axis, operands.shape)
    order = [*(i for i in range(len(operands.shape)) if i not in along), *along]
    shape = [operands.shape[i] for i in order] if axis is not None else [math.prod(operands.shape)]
    lanes, operands = math.prod(shape[:-1]), operands.transposed(order, shape[-1])
    if method == "left":
        result = array_methods.scan_segments(operands, np.arange(lanes + 1) * shape[-1], exclusive)
    else:
        result = array_methods.scan_by_schedule(operands, lanes, shape[-1], method, exclusive)
    return np.moveaxis(
        result.reshape(*shape, *result.shape[1:]), len(shape) - 1, 0 if axis is None else along[0]
    )


def segmented_reduce(
    x: Values, offsets: ArrayLike | None = None, op: Op = "sum", *, heads: ArrayLike | None = None
) -> NDArray[Any]:
    """A result for each segment x[offsets[i]:offsets[i + 1]]; an empty one gives the identity's.

    Instead of `offsets`, `heads` may flag the first element of each segment.
    """
    operands = Operands(x, op, flat=True)
    return array_methods.reduce_segments(operands, _offsets(offsets, heads, *operands.shape))


def segmented_scan(
    x: Values,
    offsets: ArrayLike | None = None,
    op: Op = "sum",
    *,
    heads: ArrayLike | None = None,
    exclusive: bool = False,
) -> NDArray[Any]:
    """As `scan`, starting again at each segment."""
    operands = Operands(x, op, flat=True)
    return array_methods.scan_segments(
        operands, _offsets(offsets, heads, *operands.shape), exclusive
    )


def reduce_by_key(
    keys: ArrayLike,
    x: Values,
    op: Op = "sum",
    *,
    strategy: Literal["auto", "dense", "hash", "sort"] = "auto",
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The distinct keys, sorted, and a result for each.

    Every strategy folds a key's values in input order, so all give the same bits. "dense" indexes
    by the keys themselves, which must be integers in a modest range.
    """
    _require("strategy", strategy, ["auto", *array_methods.STRATEGIES])
    operands, keys = Operands(x, op, flat=True), checked_array(keys)
    if keys.shape != operands.shape:
        raise UsageError(f"the keys have shape {keys.shape}, but the values have {operands.shape}")
    return array_methods.reduce_by_key(operands, keys, strategy)


def expand(
    x: ArrayLike,
    shape: Axes | None = None,
    *,
    axis: Axes | None = None,
    offsets: ArrayLike | None = None,
) -> NDArray[Any]:
    """Spread a reduction's result back over its input.

    Given a `shape`, this is a read-only view in which only a scalar and axes of size 1 grow, once
    the `axis` that a reduction removed has been put back. Given `offsets`, each segment's result
    is repeated for each of its elements.
    """
    x = np.asarray(x)
    if offsets is not None and shape is None and axis is None:
        sizes = np.diff(_offsets(offsets, None, None))
        if sizes.shape != x.shape[:1]:
            raise UsageError(f"there are {len(sizes)} segments, but results of shape {x.shape}")
        return x.repeat(sizes, axis=0)
    if shape is None or offsets is not None:
        raise UsageError("expand takes either a shape or offsets")
    target = tuple(np.atleast_1d(shape).astype(int).tolist())
    if axis is not None and x.ndim + np.size(axis) == len(target):
        x = np.expand_dims(x, _axes(axis, target))
    sized = len(target) == x.ndim and all(n in (1, m) for n, m in zip(x.shape, target, strict=True))
    if min(target, default=0) < 0 or not (sized or x.ndim == 0):
        raise UsageError(
            f"cannot expand {x.shape} to {target}: only scalars and axes of size 1 grow"
        )
    return np.broadcast_to(x, target)


def _require(option: str, value: str, choices: Any) -> None:
    if value not in choices:
        raise UsageError(f"{option} must be one of {', '.join(choices)}, not {value!r}")


def _axes(axis: Axes | None, shape: tuple[int, ...]) -> list[int]:
    try:
        return sorted(range(len(shape)) if axis is None else normalize_axis_tuple(axis, len(shape)))
    except (ValueError, TypeError) as error:
        raise UsageError(f"cannot use axis={axis!r} on shape {shape}: {error}") from None


def _offsets(
    offsets: ArrayLike | None, heads: ArrayLike | None, size: int | None
) -> NDArray[np.int64]:
    if (offsets is None) == (heads is None):
        raise UsageError("give either offsets or heads")
    given = np.asarray(heads if offsets is None else offsets)
    if offsets is None:
        if given.shape != (size,):
            raise UsageError(f"heads must have a flag for each of {size} elements: {given.shape}")
        starts = np.flatnonzero(given[1:]) + 1  # the first element starts a segment regardless
        return np.concatenate([[0], starts, [size]]) if size else np.zeros(1, np.int64)
    if given.dtype.kind not in "iu" or given.ndim != 1 or not len(given):
        raise UsageError("offsets must be a list of integers; for flags, pass heads=")
    if given[0] != 0 or size not in (None, given[-1]) or np.any(given[1:] < given[:-1]):
        end = "" if size is None else f" to the number of elements, {size}"
        raise UsageError(f"offsets must rise from 0{end}, and never fall")
    return np.ascontiguousarray(given, np.int64)
