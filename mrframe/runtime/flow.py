"""Rows that are ready to be computed: the front halves of a stage's calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from mrframe.dataflow import Columns, Projection
from mrframe.mapreduce.clustering import Clustering
from mrframe.mapreduce.plan import Mapper, Step
from mrframe.runtime.blocks import Block, columns_of
from mrframe.runtime.calls import Feed
from mrframe.runtime.feeds import Chain, Mapped, Slices
from mrframe.runtime.handles import Shared

TRIVIAL_BYTES = 1 << 16  # are aggregated sooner than they could be shuffled
TRIVIAL_BLOCK_BYTES = 1 << 20  # the same, of rows that need no decoding


@dataclass(frozen=True)
class Flow:
    name: str  # of its stage
    feeds: Callable[[], Sequence[Feed]]  # anew for each attempt, as a source may have been revised
    calls: int
    size: int  # about how many bytes the feeds read
    clustering: Clustering | None = None
    trivial: bool = False  # one call would do it all sooner than several
    opaque: bool = False  # a user's function or a join may make any number of rows of them
    provisional: bool = False  # its types may yet be revised
    blocks: Sequence[Block] | None = None  # if its rows are just these

    @classmethod
    def of(cls, name: str, feeds: Sequence[Feed], size: int) -> Self:
        return cls(name, lambda: feeds, len(feeds), size)

    @classmethod
    def reading(
        cls, blocks: Sequence[Block], clustering: Clustering | None = None, needs: Projection = None
    ) -> Self:
        """A call for each block, all of whose rows have the same types."""
        schema = needed(columns_of(blocks), needs)
        feeds = [Slices([(block.handle, 0, block.rows)], schema) for block in blocks]
        size = sum(block.handle.weight for block in blocks)
        trivial = size < TRIVIAL_BLOCK_BYTES
        return cls("map", lambda: feeds, len(feeds), size, clustering, trivial, blocks=blocks)

    def wrapped(self, wrapper: Callable[[], Callable[[Feed], Feed]]) -> Self:
        """Each feed inside another, of which nothing is assumed."""
        feeds = self.feeds  # not `self`, whose blocks may then be let go
        return replace(
            self, feeds=lambda: list(map(wrapper(), feeds())), clustering=None, blocks=None
        )

    def mapped(self, mapper: Callable[[], Mapper]) -> Self:
        def wrapper() -> Callable[[Feed], Feed]:
            shared = Shared(mapper())
            return lambda feed: Mapped(feed, shared)

        return self.wrapped(wrapper)

    def then(self, step: Step) -> Self:
        return self.mapped(lambda: Mapper((step,)))

    def between(self, start: int, stop: int) -> Self:
        """Only those of its calls."""
        feeds, calls = self.feeds, min(stop, self.calls) - start
        return replace(self, feeds=lambda: feeds()[start:stop], calls=calls, blocks=None)

    def as_one(self) -> Self:
        if self.calls == 1:
            return self
        feeds = self.feeds
        return replace(self, feeds=lambda: [Chain(feeds())], calls=1, clustering=None, blocks=None)


def needed(columns: Columns, needs: Projection) -> pa.Schema | None:
    if columns is None:
        return None
    return pa.schema([column for column in columns.items() if needs is None or column[0] in needs])
