"""The checked arguments of an `mr.arrays` function: its arrays and its operation."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mrframe.algebra.monoid import Monoid
from mrframe.algebra.named import named_monoid
from mrframe.errors import UsageError
from mrframe.kernels.cuda.device import is_on_device


class Operands(ABC):
    """Arrays of one shape, on the host or on a GPU, and the monoid to fold them with."""

    def __init__(self, x: Any, op: str | Monoid, *, flat: bool = False) -> None:
        self.arrays = self._arrays(x, isinstance(x, tuple) and isinstance(op, Monoid))
        self.shape: tuple[int, ...] = self.arrays[0].shape
        if any(array.shape != self.shape for array in self.arrays):
            raise UsageError(f"the arrays' shapes differ: {[a.shape for a in self.arrays]}")
        if flat and len(self.shape) != 1:
            raise UsageError(f"expected a one-dimensional array, not shape {self.shape}")
        self.name: str | None = None
        self.dtype: np.dtype[Any] | None = None  # of the results, if the operation's name says
        if isinstance(op, Monoid):
            self.monoid = op
        else:
            self.name = str(op)
            self.monoid, self.dtype = named_monoid(self.name, self.arrays[0].dtype)
        self.lane = self.arrays[0].size  # the length after which a position starts again from 0

    @abstractmethod
    def _arrays(self, x: Any, may_be_several: bool) -> list[Any]: ...

    def transposed(self, order: Sequence[int], lane: int) -> Self:
        return self._with(arrays=[array.transpose(order) for array in self.arrays], lane=lane)

    def using(self, monoid: Monoid, dtype: np.dtype[Any] | None) -> Self:
        return self._with(monoid=monoid, dtype=dtype)

    def _with(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(changes)
        return other


def checked_array(x: Any) -> NDArray[Any]:
    if isinstance(x, np.ma.MaskedArray):
        raise UsageError(
            "a masked array's mask would be ignored; pass x.compressed() or x.filled()"
        )
    if is_on_device(x):
        raise UsageError("some of the arrays are on a GPU and some are not")
    try:
        array = np.asarray(x)
    except (ValueError, TypeError) as error:
        raise UsageError(f"cannot make a NumPy array of the input: {error}") from None
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
