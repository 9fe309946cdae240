"""One aggregate's states for a growing number of groups.

A store gives its states up in a form that can be sliced, reordered, sent and merged into another
store: a NumPy array where they have a fixed width or are Python objects, or else an Arrow array.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.algebra.monoid import Binding
from mrframe.kernels import columns
from mrframe.kernels.folding import trees
from mrframe.kernels.folding.binding import folder_of
from mrframe.kernels.folding.folder import Columns, Folder, Ids, Offsets, inputs_of
from mrframe.kernels.folding.monoid_authoring import BLOCK
from mrframe.kernels.python_values import to_python

PYTHON_STATE_BYTES = 128  # a guess: Python objects cannot be measured cheaply
MIN_TREE_ROWS = 16 * BLOCK  # fewer do not repay a second loop's compilation

Packed = Any  # a `States` array or a `pa.Array`


class Store(ABC):
    """`extend` must have made room for a group before its id is used."""

    groups = 0

    def extend(self, groups: int) -> None:
        self.groups = max(self.groups, groups)

    def fold_sorted(self, ids: Ids, offsets: Offsets, arrays: Columns) -> None:
        """As `fold`, where the rows from offsets[k] to the next are all of group `ids[0] + k`."""
        self.fold(ids, arrays)

    def fold_all(self, rows: int, arrays: Columns) -> None:
        """Every row, into group 0."""
        self.fold(np.zeros(rows, np.int32), arrays)

    @property
    @abstractmethod
    def nbytes(self) -> int: ...

    @abstractmethod
    def fold(self, ids: Ids, arrays: Columns) -> None: ...

    @abstractmethod
    def merge(self, ids: Ids, others: Packed) -> None: ...

    @abstractmethod
    def packed(self) -> Packed: ...

    @abstractmethod
    def finalize(self) -> pa.Array:
        """The results, as a column. The store is used up."""

    def results(self) -> list[Any]:
        """The results, as Python values. The store is used up."""
        return to_python(self.finalize())


class ArrayStore(Store):
    def __init__(self, folder: Folder, expected: int = 0) -> None:
        self.folder, self._states = folder, columns.allocate(expected, folder.dtype)

    def extend(self, groups: int) -> None:
        if groups > self.groups:
            self._states = columns.grown(self._states, self.groups, groups)
            self.folder.clear(self._states[self.groups : groups])
            self.groups = groups

    @property
    def nbytes(self) -> int:
        dtype = self.folder.dtype
        return self.groups * (PYTHON_STATE_BYTES if dtype.hasobject else dtype.itemsize)

    def fold(self, ids: Ids, arrays: Columns) -> None:
        self.folder.fold_by(self._states, ids, arrays)

    def fold_sorted(self, ids: Ids, offsets: Offsets, arrays: Columns) -> None:
        if trees.has_scalar_states(self.folder):  # which then stay in registers
            self.folder.fold_segments(self._states[ids[0] : ids[-1] + 1], offsets, arrays)
        else:
            self.fold(ids, arrays)

    def fold_all(self, rows: int, arrays: Columns) -> None:
        folder, total = self.folder, self._states[:1]
        if folder.binding.ragged_store in ("exact_sum", "exact_mean"):
            from mrframe.kernels.folding.exact import accumulate

            (numbers,) = inputs_of(folder.binding, arrays)[1]
            accumulate(
                total.view(np.int64),
                columns.values(numbers.drop_null() if numbers.null_count else numbers),
            )
        elif (
            rows >= MIN_TREE_ROWS
            and trees.has_scalar_states(folder)
            and not len(inputs_of(folder.binding, arrays)[0])
        ):
            folder.merge(total, trees.reduce_lanes(folder, arrays, 1, rows))
        else:
            folder.fold_segments(total, np.array([0, rows]), arrays)

    def merge(self, ids: Ids, others: Packed) -> None:
        self.folder.merge_by(self._states, ids, others)

    def packed(self) -> Packed:
        return self._states[: self.groups]

    def finalize(self) -> pa.Array:
        return self.folder.finalize(self.packed())

    def results(self) -> list[Any]:
        return self.folder.results(self.packed())


class StoreMaker:
    """Makes empty stores for one binding. `folder` is None if they are of a ragged kind."""

    def __init__(self, binding: Binding, *, keyed: bool = True, ragged: bool = True) -> None:
        self.binding = binding
        # One group can afford the wide state that a compiled definition has.
        wanted = binding.ragged_store is not None and (keyed or not binding.monoid.compiled)
        self.folder = None if ragged and wanted else folder_of(binding)

    def __call__(self, expected: int = 0) -> Store:
        if self.folder is not None:
            return ArrayStore(self.folder, expected)
        from mrframe.kernels.folding.ragged import STORES

        assert self.binding.ragged_store is not None
        return STORES[self.binding.ragged_store](self.binding)
