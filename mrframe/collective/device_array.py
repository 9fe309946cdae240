"""An ndarray-like wrapper of CuPy arrays, so that one code path serves host and device memory."""

from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mrframe.kernels.cuda.device import CuArray, cupy


class Flags(NamedTuple):
    c_contiguous: bool
    writeable: bool = True
    owndata: bool = False


class DeviceArray:
    """A CuPy array, `raw`, with the few ndarray methods that the collectives use.

    It holds bfloat16 as uint16, and a record as a last axis of bytes.
    """

    def __init__(self, raw: CuArray, dtype: np.dtype[Any]) -> None:
        self.raw, self.dtype = raw, dtype
        self._record = _storage(dtype)[1]
        self.shape: tuple[int, ...] = raw.shape[: raw.ndim - len(self._record)]
        self.ndim, self.size, self.itemsize = len(self.shape), prod(self.shape), dtype.itemsize
        self.nbytes = self.size * self.itemsize

    @classmethod
    def empty(cls, shape: int | tuple[int, ...], dtype: DTypeLike) -> Self:
        stored, record = _storage(dtype := np.dtype(dtype))
        axes = (shape,) if isinstance(shape, int) else shape
        return cls(cupy().empty((*axes, *record), stored), dtype)

    @classmethod
    def from_host(cls, array: NDArray[Any]) -> Self:
        return cls(cupy().asarray(array.view(_storage(array.dtype)[0])), array.dtype)

    def to_host(self) -> NDArray[Any]:
        host: NDArray[Any] = self.raw.get()
        return host.view(self.dtype)

    @property
    def flags(self) -> Flags:
        return Flags(self.raw.flags.c_contiguous)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Self:
        return type(self)(self.raw[key], self.dtype)

    def __setitem__(self, key: Any, other: Self) -> None:
        self.raw[key] = other.raw

    def reshape(self, shape: int | tuple[int, ...]) -> Self:
        axes = (self.size,) if isinstance(shape, int) else shape
        return type(self)(self.raw.reshape((*axes, *self._record)), self.dtype)

    def ravel(self) -> Self:
        """A view if this is contiguous, and otherwise a copy."""
        return (self if self.flags.c_contiguous else self.copy()).reshape(-1)

    def view(self, dtype: DTypeLike) -> Self:
        """Reinterpret a flat, contiguous array as another dtype."""
        stored, record = _storage(dtype := np.dtype(dtype))
        raw = self.raw.reshape(self.raw.size).view(stored)
        return type(self)(raw.reshape((self.nbytes // dtype.itemsize, *record)), dtype)

    def copy(self) -> Self:
        return type(self)(self.raw.copy(), self.dtype)

    def place(self) -> tuple[Any, ...]:
        return self.raw.data.ptr, self.raw.shape, self.raw.strides, self.dtype

    def byte_bounds(self) -> tuple[int, int]:
        """As NumPy's. The host and its GPUs share one space of addresses."""
        start, raw = self.raw.data.ptr, self.raw
        if not self.size:
            return start, start
        spans = [(n - 1) * stride for n, stride in zip(raw.shape, raw.strides, strict=True)]
        low, high = sum(s for s in spans if s < 0), sum(s for s in spans if s > 0)
        return start + low, start + high + raw.dtype.itemsize


def _storage(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], tuple[int, ...]]:
    if dtype.kind != "V":
        return dtype, ()
    return (np.dtype(np.uint16), ()) if dtype.names else (np.dtype(np.uint8), (dtype.itemsize,))
