"""Matrix products and closures over a `Semiring`, for shortest paths, reachability and the like.

An operand is an array or one of SciPy's sparse matrices, whose missing entries are the semiring's
zero. Under the built-in semirings integers are exact or raise, and where the zero is infinite,
the ends of an integer type stand for the infinities.
"""

from functools import partial
from itertools import product
from typing import Any

import numpy as np

from mrframe.algebra.builtin_semirings import (
    max_min,
    max_plus,
    max_times,
    min_plus,
    or_and,
    plus_times,
)
from mrframe.algebra.semiring import Semiring
from mrframe.errors import UsageError
from mrframe.kernels.linalg.closure import Closure, DivergenceError
from mrframe.kernels.linalg.elements import Encoding, elements_of, encoding_for, has_nan
from mrframe.kernels.linalg.matrices import Array, Multiplier
from mrframe.kernels.linalg.sparse import CsrMatrix, is_sparse, to_csr
from mrframe.runtime.session import has_workers

__all__ = [
    "DivergenceError",
    "closure",
    "matmul",
    "max_min",
    "max_plus",
    "max_times",
    "min_plus",
    "or_and",
    "plus_times",
]


def matmul(a: Any, b: Any, semiring: Semiring = plus_times, *, tile: int | None = None) -> Any:
    """result[i, j] is the sum, in the order of k, of a[i, k] * b[k, j].

    Either operand may be a vector, as in NumPy, and one of them may be sparse. A large dense
    product is cut into tiles for the workers. `tile` sets their edge, whatever the size; a result
    of one tile is computed in this process.

    >>> matmul([[0, 4], [9, 0]], [7, 1], min_plus).tolist()
    [5, 1]
    """
    _check_options(semiring, tile)
    a, b = _operand(a, semiring), _operand(b, semiring)
    if not {len(a.shape), len(b.shape)} <= {1, 2}:
        raise UsageError(f"matmul takes matrices and vectors, not shapes {a.shape} and {b.shape}")
    if a.shape[-1] != b.shape[0]:
        raise UsageError(
            f"cannot multiply shapes {a.shape} and {b.shape}: {a.shape[-1]} is not {b.shape[0]}"
        )
    if isinstance(a, CsrMatrix) and isinstance(b, CsrMatrix):
        raise UsageError("only one operand of matmul may be sparse")
    terms = max([b.shape[0], *(len(x.values) for x in (a, b) if isinstance(x, CsrMatrix))])
    encoding = encoding_for(semiring, [_values(a), _values(b)], terms)
    result = _product(encoding.multiplier, _encoded(a, encoding), _encoded(b, encoding), tile)
    return encoding.decode(result).reshape(a.shape[:-1] + b.shape[1:])[()]


def closure(a: Any, semiring: Semiring = min_plus, *, tile: int | None = None) -> Array:
    """I + a + a*a + ...: for each pair of vertices, the sum over all the paths between them.

    It squares repeatedly, and stops at the fixed point. If there is none, as with a negative cycle
    under `min_plus`, it raises `DivergenceError`. The result is dense. `tile` is as for `matmul`.

    >>> closure([[0, 1, 0], [0, 0, 1], [0, 0, 0]], or_and)[0].tolist()
    [True, True, True]
    """
    _check_options(semiring, tile)
    a = _operand(a, semiring)
    if len(a.shape) != 2 or a.shape[0] != a.shape[1]:
        raise UsageError(f"closure takes a square matrix, not shape {a.shape}")
    if has_nan(_values(a)):
        raise UsageError(f"the matrix holds NaN; where there is no edge, put {semiring.zero}")
    size = a.shape[0]
    encoding = encoding_for(semiring, [_values(a)], size, chained=True)
    multiplier, a = encoding.multiplier, _encoded(a, encoding)
    if isinstance(a, CsrMatrix):
        places = a.row_of_each() * size + a.indices
        a = multiplier.add(multiplier.zeros(size, size), a.values, places)
    total = Closure(semiring, encoding, partial(_dense, multiplier, tile=tile)).of(a)
    return encoding.decode(total)


def _check_options(semiring: Semiring, tile: int | None) -> None:
    if not isinstance(semiring, Semiring):
        raise UsageError(f"expected a Semiring, such as mr.linalg.min_plus, not {semiring!r}")
    if tile is not None and not (isinstance(tile, int | np.integer) and tile > 0):
        raise UsageError(f"tile must be a positive integer, not {tile!r}")


def _operand(x: Any, semiring: Semiring) -> Array | CsrMatrix:
    if not is_sparse(x):
        return elements_of(x, semiring)
    if isinstance(semiring.zero, tuple):
        raise UsageError(f"a sparse matrix holds numbers, but {semiring} has tuples for elements")
    rows = to_csr(x, in_order=not semiring.add.commutative)
    return rows._replace(values=elements_of(rows.values, semiring))


def _values(x: Array | CsrMatrix) -> Array:
    return x.values if isinstance(x, CsrMatrix) else x


def _encoded(x: Array | CsrMatrix, encoding: Encoding) -> Any:
    values = encoding.encode(_values(x))
    return x._replace(values=values) if isinstance(x, CsrMatrix) else values


def _product(multiplier: Multiplier, a: Any, b: Any, tile: int | None) -> Array:
    if isinstance(a, CsrMatrix):
        if b.ndim == 1:
            return multiplier.gather(a, b)
        return np.array([multiplier.gather(a, column) for column in b.T], multiplier.dtype).T
    if isinstance(b, CsrMatrix):
        if a.ndim == 1:
            return multiplier.scatter(a, b)
        return np.array([multiplier.scatter(row, b) for row in a], multiplier.dtype)
    return _dense(multiplier, np.atleast_2d(a), b if b.ndim == 2 else b[:, None], tile)


def _dense(multiplier: Multiplier, a: Array, b: Array, tile: int | None) -> Array:
    """Each tile takes whole rows of `a` and whole columns of `b`, so no sum is ever split."""
    shape, edge = (len(a), b.shape[1]), tile or multiplier.tile
    small = tile is None and a.size * shape[1] < multiplier.large
    if small or max(shape) <= edge or 0 in shape or not has_workers():
        return multiplier.dense(a, b)
    from mrframe.readers import from_items
    from mrframe.runtime.broadcast import broadcast

    multiplier.dense(a[:0], b[:, :0])  # what does not compile fails here, and once
    left = broadcast(np.ascontiguousarray(a))
    right = left if b is a else broadcast(np.ascontiguousarray(b))

    def compute(place: tuple[slice, slice]) -> Array:
        block = multiplier.dense(left.value[place[0]], right.value, place[1])
        block.flags.writeable = False  # so that it comes back without a copy
        return block

    places = list(product(*([slice(i, i + edge) for i in range(0, n, edge)] for n in shape)))
    blocks = from_items(places, partitions=len(places)).map(compute).collect()
    result = np.empty(shape, multiplier.dtype)
    for place, block in zip(places, blocks, strict=True):
        result[place] = block
    return result
