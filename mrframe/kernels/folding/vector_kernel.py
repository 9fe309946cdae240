"""The fold kernel for columns of vectors of one length."""

from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.algebra.vectors import array_of
from mrframe.errors import UsageError
from mrframe.kernels import columns
from mrframe.kernels.compiling.state_layout import States
from mrframe.kernels.folding.compiled_kernel import CompiledKernel
from mrframe.kernels.folding.kernel import Columns, FoldKernel, Ids

MAX_STATES = 2**31  # for all the groups' coordinates, as ids have 32 bits


class VectorKernel(FoldKernel):
    """Applies a kernel for numbers to vectors: a group has a state for each coordinate."""

    def __init__(self, inner: FoldKernel, width: int) -> None:
        super().__init__(inner.binding)
        self._inner, self._width = inner, width
        # A record of no size could not be viewed as bytes.
        self.dtype = np.dtype([("coordinates", inner.dtype, (max(width, 1),))])

    def clear(self, states: States) -> None:
        self._inner.clear(self._flat(states))

    def copies(self, states: States, index: Any) -> States:
        if not self.dtype.hasobject:
            return super().copies(states, index)
        coordinates = self._inner.copies(states["coordinates"], index)
        copied = np.empty(coordinates.shape[:-1], self.dtype)
        copied["coordinates"] = coordinates
        return copied

    def fold_by(self, states: States, ids: Ids, arrays: Columns) -> None:
        (vectors,) = arrays
        if vectors.null_count:
            ids, vectors = ids[columns.validity(arrays)], vectors.drop_null()
        if not (len(ids) and self._width):
            return
        numbers = vectors.flatten()
        if isinstance(self._inner, CompiledKernel) and not numbers.null_count:
            self._inner.fold_vectors_by(self._flat(states), ids, self._width, numbers)
        else:
            self._inner.fold_by(self._flat(states), self._spread(ids), [numbers])

    def merge_by(self, states: States, ids: Ids, others: States) -> None:
        if self._width:
            self._inner.merge_by(self._flat(states), self._spread(ids), self._flat(others))

    def finalize(self, states: States) -> pa.Array:
        """A list for each group; null if every coordinate is, as for the mean of no vectors."""
        numbers = self._inner.finalize(self._flat(states))
        present: Any = np.ones(len(states), np.bool_)
        if numbers.null_count:
            present = columns.validity([numbers]).reshape(len(states), -1).any(axis=1)
            numbers = numbers.filter(columns.from_numpy(present.repeat(max(self._width, 1))))
        return columns.lists(numbers, present * self._width, columns.from_numpy(~present))

    def results(self, states: States) -> list[Any]:
        return [None if row is None else array_of(row) for row in self.finalize(states).to_pylist()]

    def _flat(self, states: States) -> States:
        return states["coordinates"].reshape(-1)

    def _spread(self, ids: Ids) -> Ids:
        if (groups := int(ids.max(initial=0)) + 1) * self._width > MAX_STATES:
            crowd = f"{groups} vectors of {self._width} numbers met in one partition"
            raise UsageError(f"{crowd}; use more partitions")
        places: Ids = np.add.outer(ids * self._width, np.arange(self._width, dtype=np.int32))
        return places.ravel()
