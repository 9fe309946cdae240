"""A Frame's steps that drop and rename columns, whichever others there turn out to be."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from mrframe.dataflow import Columns, Needs, require
from mrframe.errors import UsageError
from mrframe.mapreduce.plan import Step


@dataclass(frozen=True, eq=False)
class Rename(Step):
    names: Mapping[str, str | None]  # the new one of each; None drops it
    strict: bool = True  # whether they must all be there

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            kept = self._kept(batch.schema.names)
            yield batch.select(list(kept.values())).rename_columns(list(kept))

    def columns(self, given: Columns) -> Columns:
        return given and {new: given[old] for new, old in self._kept(given).items()}

    def narrowed(self, given: Columns, wanted: Needs) -> tuple[Step, Needs]:
        if given is None or wanted is None:
            return self, None
        kept = {new: old for new, old in self._kept(given).items() if new in wanted}
        changes = {old: new for new, old in kept.items() if new != old}
        # An earlier step may give more than it is asked for, and those must not take these names.
        others = {name: None for name in given if name not in kept.values()}
        return Rename(changes | others, strict=False), {
            old: wanted[new] for new, old in kept.items()
        }

    def _kept(self, existing: Iterable[str]) -> dict[str, str]:
        """The old name of each column, by its new one."""
        require(self.names if self.strict else (), existing := list(existing))
        kept: dict[str, str] = {}
        for old in existing:
            if (new := self.names.get(old, old)) in kept:
                raise UsageError(f"rename would give two columns the name {new!r}")
            if new is not None:
                kept[new] = old
        return kept

    def __str__(self) -> str:
        changes = self.names.items()
        return ", ".join(f"drop {a}" if b is None else f"rename {a} to {b}" for a, b in changes)
