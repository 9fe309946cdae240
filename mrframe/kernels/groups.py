"""Key columns to dense group ids.

The hash table alone decides what a key's id is. But where every column is a dictionary or spans a
small range of integers, a row's key is a point in a small grid, and the grid remembers the ids:
only the first row at each point is encoded and hashed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.algebra.builtin import machine_dtype
from mrframe.kernels import columns, keys
from mrframe.kernels.columns import allocate
from mrframe.kernels.jit import Int32s, OutInt32s, kernel
from mrframe.kernels.table import KeyTable

POINTS_PER_ROW = 8  # a new grid must cost little to clear, beside the batch that it is made for
_UNSEEN, _PENDING = -1, -2


class Grouper:
    def __init__(self) -> None:
        self.table = KeyTable()
        self._axes: list[_Axis] = []
        self._grid = np.empty(0, np.int32)

    def ids(self, arrays: Sequence[pa.Array]) -> NDArray[np.int32]:
        points = self._points(arrays)
        if points is None:
            return self.table.ids(keys.encode(arrays))
        ids, firsts = allocate(len(points), np.int32), allocate(len(points), np.int32)
        unseen = firsts[: _recall(points, self._grid, ids, firsts)]
        if len(unseen):
            rows = columns.from_numpy(unseen)
            found = self.table.ids(keys.encode([array.take(rows) for array in arrays]))
            self._grid[points[unseen]] = found
            _recall(points, self._grid, ids, firsts)
        return ids

    def _points(self, arrays: Sequence[pa.Array]) -> NDArray[np.int32] | None:
        if not len(arrays[0]) or not all(map(_is_discrete, arrays)):
            return None
        coordinates = [_Coordinates(array) for array in arrays]
        axes = [column.axis for column in coordinates]
        if not (self._axes and all(map(_Axis.covers, self._axes, axes))):
            most = POINTS_PER_ROW * len(arrays[0])
            roomy = list(map(_Axis.with_room, axes, self._axes or axes))
            fitting = (option for option in (roomy, axes) if _volume(option) <= most)
            if (chosen := next(fitting, None)) is None:
                return None
            self._axes, self._grid = chosen, allocate(_volume(chosen), np.int32)
            self._grid.fill(_UNSEEN)
        points = coordinates[0].along(self._axes[0])
        for column, axis in zip(coordinates[1:], self._axes[1:], strict=True):
            points = points * np.int32(axis.size + 1)
            points += column.along(axis)
        return points


@dataclass(frozen=True)
class _Axis:
    """The values from `low`, `size` of them, and then one more place for null."""

    low: int
    size: int
    dictionary: pa.Array | None = None

    def covers(self, other: "_Axis") -> bool:
        if self.dictionary is None or other.dictionary is None:
            within = self.low <= other.low and other.low + other.size <= self.low + self.size
            return within and self.dictionary is other.dictionary
        return bool(self.dictionary.equals(other.dictionary))

    def with_room(self, earlier: "_Axis") -> "_Axis":
        """Wider, so that the next batch's extremes are likely to fall inside."""
        if self.dictionary is not None or earlier.dictionary is not None:
            return self
        low = min(self.low, earlier.low)
        size = max(self.low + self.size, earlier.low + earlier.size) - low
        return _Axis(low - size // 16, size + 2 * (size // 16))


class _Coordinates:
    def __init__(self, array: pa.Array) -> None:
        encoded = pa.types.is_dictionary(array.type)
        numbers = array.indices if encoded else array
        self._valid, self._values = columns.validity([numbers]), columns.values(numbers)
        if encoded:
            self.axis = _Axis(0, len(array.dictionary), array.dictionary)
            return
        if len(self._valid):
            self._values = np.where(self._valid, self._values, self._values[self._valid.argmax()])
        low = int(self._values.min())
        self.axis = _Axis(low, int(self._values.max()) - low + 1)

    def along(self, axis: _Axis) -> NDArray[np.int32]:
        # The differences are small, so arithmetic that wraps at 32 bits gets them right.
        places: NDArray[Any] = self._values.astype(np.int32, copy=False)
        if axis.low:
            places = places - np.uint32(axis.low % 2**32).view(np.int32)
        return np.where(self._valid, places, np.int32(axis.size)) if len(self._valid) else places


def _is_discrete(array: pa.Array) -> bool:
    dtype = machine_dtype(array.type)
    return pa.types.is_dictionary(array.type) or (dtype is not None and dtype.kind != "f")


def _volume(axes: Sequence[_Axis]) -> int:
    return math.prod(axis.size + 1 for axis in axes)


@kernel
def _recall(points: Int32s, grid: OutInt32s, ids: OutInt32s, firsts: OutInt32s) -> int:
    """Look ids up. List the first row at each point that has none, and return how many."""
    signs = np.int32(0)
    for row in range(len(points)):
        ids[row] = grid[np.uint32(points[row])]
        signs |= ids[row]
    unseen = 0
    if signs < 0:
        for row in range(len(points)):
            point = np.uint32(points[row])
            id_ = grid[point]
            new = id_ == _UNSEEN  # about as often as not, so no branch depends on it
            firsts[unseen], grid[point] = row, id_ + new * (_PENDING - _UNSEEN)
            unseen += new
    return unseen
