"""Products of arrays of a semiring's elements: compiled, by BLAS, or in plain Python."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.algebra.builtin_semirings import TypedSemiring
from mrframe.algebra.semiring import Semiring
from mrframe.errors import TaskError
from mrframe.kernels.compiling.intrinsics import CACHE_LINE
from mrframe.kernels.linalg.semiring_codegen import SemiringLoops
from mrframe.kernels.linalg.sparse import CsrMatrix

Array = NDArray[Any]

_ALL = slice(None)


class Multiplier(ABC):
    """Multiplies and adds matrices over a semiring. Operands must have its `dtype`, and conform."""

    # With fewer terms a product takes about a second or less, and workers would save little.
    large: int
    tile: int  # the edge of a tile: enough work to be worth a task, and to pay for copying panels

    def __init__(self, semiring: Semiring, dtype: np.dtype[Any]) -> None:
        self.semiring, self.dtype = semiring, dtype

    def __reduce__(self) -> Any:
        return type(self), (self.semiring, self.dtype)

    @abstractmethod
    def full(self, shape: int | tuple[int, ...], element: Any) -> Array: ...

    @abstractmethod
    def dense(self, a: Array, b: Array, columns: slice = _ALL) -> Array:
        """a * b[:, columns]."""

    @abstractmethod
    def gather(self, a: CsrMatrix, x: Array) -> Array:
        """a * x, for a vector x."""

    @abstractmethod
    def scatter(self, x: Array, b: CsrMatrix) -> Array:
        """x * b, for a vector x."""

    @abstractmethod
    def add(self, a: Array, values: Array, places: Array | None = None) -> Array:
        """a + values, element by element, or with each value added at a place in `a.flat`."""

    def zeros(self, *shape: int) -> Array:
        return self.full(shape, self.semiring.zero)


class CompiledMultiplier(Multiplier):
    """A multiplier that runs loops which are generated and compiled for the semiring."""

    large, tile = 2**34, 1024

    @cached_property
    def _loops(self) -> SemiringLoops:
        # A user's functions are fingerprinted anew, as the globals that they read may have changed.
        make = _kept_loops if isinstance(self.semiring, TypedSemiring) else SemiringLoops
        return make(self.semiring)

    def full(self, shape: int | tuple[int, ...], element: Any) -> Array:
        return np.full(shape, np.array(element, self.dtype))

    def dense(self, a: Array, b: Array, columns: slice = _ALL) -> Array:
        first, stop, _ = columns.indices(b.shape[1])
        out = self.zeros(len(a), stop - first)
        scratch = np.empty(self._loops.scratch_bytes + CACHE_LINE, np.uint8)
        self._loops.run(
            "dense",
            out=_bytes(out),
            a=_bytes(a),
            b=_bytes(b),
            scratch=scratch[-scratch.ctypes.data % CACHE_LINE :],
            rows=len(a),
            depth=len(b),
            columns=stop - first,
            first=first,
            stride=b.shape[1],
        )
        return out

    def gather(self, a: CsrMatrix, x: Array) -> Array:
        return self._sparse("gather", np.empty(a.shape[0], self.dtype), a, x)

    def scatter(self, x: Array, b: CsrMatrix) -> Array:
        return self._sparse("scatter", self.zeros(b.shape[1]), b, x)

    def add(self, a: Array, values: Array, places: Array | None = None) -> Array:
        out, places = a.copy(), np.zeros(0, np.int64) if places is None else places
        self._loops.run(
            "merge", out=_bytes(out), values=_bytes(values), places=places, count=values.size
        )
        return out

    def _sparse(self, loop: str, out: Array, matrix: CsrMatrix, x: Array) -> Array:
        self._loops.run(
            loop,
            out=_bytes(out),
            x=_bytes(x),
            values=_bytes(matrix.values),
            offsets=matrix.offsets,
            indices=matrix.indices,
            rows=matrix.shape[0],
        )
        return out


class BlasMultiplier(CompiledMultiplier):
    """The multiplier for `plus_times` on floats. BLAS already uses every core in this process."""

    large, tile = 2**40, 2048

    def dense(self, a: Array, b: Array, columns: slice = _ALL) -> Array:
        with np.errstate(all="ignore"):
            return a @ b[:, columns]

    def add(self, a: Array, values: Array, places: Array | None = None) -> Array:
        with np.errstate(all="ignore"):
            return a + values if places is None else super().add(a, values, places)


class PythonMultiplier(Multiplier):
    """The multiplier for a semiring that is not compiled, whose elements may be any objects."""

    large, tile = 2**24, 64

    def full(self, shape: int | tuple[int, ...], element: Any) -> Array:
        count = int(np.prod(shape))
        return _objects(copy.deepcopy(element) for _ in range(count)).reshape(shape)

    def dense(self, a: Array, b: Array, columns: slice = _ALL) -> Array:
        left, right = a.tolist(), b[:, columns].T.tolist()
        sums = (self._sum(zip(row, column, strict=True)) for row in left for column in right)
        return _objects(sums).reshape(len(left), len(right))

    def gather(self, a: CsrMatrix, x: Array) -> Array:
        rows = map(slice, a.offsets[:-1], a.offsets[1:])
        return _objects(self._sum(zip(a.values[r], x[a.indices[r]], strict=True)) for r in rows)

    def scatter(self, x: Array, b: CsrMatrix) -> Array:
        columns: list[list[Any]] = [[] for _ in range(b.shape[1])]
        for i, j, value in zip(b.row_of_each(), b.indices, b.values, strict=True):
            columns[j].append((x[i], value))
        return _objects(map(self._sum, columns))

    def add(self, a: Array, values: Array, places: Array | None = None) -> Array:
        out, add = _objects(map(copy.deepcopy, a.flat)), self.semiring.add.combine
        try:
            for j, value in zip(
                range(a.size) if places is None else places, values.flat, strict=True
            ):
                out[j] = add(out[j], value)
        except Exception as error:
            raise TaskError.of(error, f"in a sum over {self.semiring}") from error
        return out.reshape(a.shape)

    def _sum(self, factors: Iterable[tuple[Any, Any]]) -> Any:
        semiring = self.semiring
        add, multiply, zero = semiring.add.combine, semiring.multiply, semiring.zero
        total, skips = copy.deepcopy(zero), semiring._skips_zero
        try:
            for a, b in factors:
                if not (skips and zero in (a, b)):
                    total = add(total, multiply(a, b))
        except Exception as error:
            raise TaskError.of(error, f"in a product over {semiring}") from error
        return total


_kept_loops = lru_cache(maxsize=64)(SemiringLoops)


def _bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _objects(items: Iterable[Any]) -> Array:
    return np.fromiter(items, object)
