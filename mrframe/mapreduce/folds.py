"""Several aggregates folded side by side, over the same group ids."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from mrframe.algebra.monoid import Monoid
from mrframe.kernels import keys
from mrframe.kernels.bytes import Keys
from mrframe.kernels.columns import allocate, grown
from mrframe.kernels.fold import Folder, Ids, folder_for
from mrframe.kernels.layout import States


class Folds:
    """An aggregation, bound to the types of its input."""

    def __init__(
        self, key_names: Sequence[str], aggregates: Mapping[str, Monoid], schema: pa.Schema
    ) -> None:
        self.key_names, self.names = list(key_names), list(aggregates)
        self._key_types = [schema.field(name).type for name in key_names]
        self._columns = [monoid.columns for monoid in aggregates.values()]
        self.folders = [
            folder_for(monoid, [schema.field(name).type for name in monoid.columns])
            for monoid in aggregates.values()
        ]

    def key_arrays(self, batch: pa.RecordBatch) -> list[pa.Array]:
        return [batch.column(name) for name in self.key_names]

    def decode(self, encoded: Keys) -> list[pa.Array]:
        return keys.decode(encoded, self._key_types)

    def inputs(self, batch: pa.RecordBatch) -> Iterator[tuple[Folder, list[pa.Array]]]:
        for folder, names in zip(self.folders, self._columns, strict=True):
            yield folder, [batch.column(name) for name in names]


class GroupStates:
    """Each aggregate's state for each group. `groups` is how many there are, counting new ones."""

    def __init__(self, folds: Folds, expected: int = 0) -> None:
        self._folds, self._groups = folds, 0
        self._arrays = [allocate(expected, folder.dtype) for folder in folds.folders]

    @property
    def arrays(self) -> list[States]:
        return [array[: self._groups] for array in self._arrays]

    def fold(self, groups: int, ids: Ids, batch: pa.RecordBatch) -> None:
        self._extend(groups)
        for (folder, arrays), states in zip(self._folds.inputs(batch), self._arrays, strict=True):
            folder.fold_by(states, ids, arrays)

    def merge(self, groups: int, ids: Ids, others: Sequence[States]) -> None:
        self._extend(groups)
        for folder, states, other in zip(self._folds.folders, self._arrays, others, strict=True):
            folder.merge_by(states, ids, other)

    def _extend(self, groups: int) -> None:
        if groups > self._groups:
            for i, folder in enumerate(self._folds.folders):
                self._arrays[i] = grown(self._arrays[i], self._groups, groups)
                folder.clear(self._arrays[i][self._groups : groups])
            self._groups = groups
