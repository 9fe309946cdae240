"""A stage's result, still where its calls left it."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from mrframe.dataflow import Columns, even_cuts, overlaps
from mrframe.kernels import tables
from mrframe.runtime.feeds import Slices
from mrframe.runtime.handles import Handle


@dataclass(frozen=True)
class Block:
    handle: Handle
    rows: int
    schemas: Sequence[pa.Schema]  # none for Records


def schema_of(blocks: Sequence[Block]) -> pa.Schema:
    """Empty blocks say what the columns are only when there are no rows."""
    telling = [block for block in blocks if block.rows] or blocks
    return tables.common_schema([schema for block in telling for schema in block.schemas])


def columns_of(blocks: Sequence[Block]) -> Columns:
    known = any(block.schemas for block in blocks)
    return tables.columns_of(schema_of(blocks)) if known else None


def most_telling(blocks: Sequence[Block]) -> Block:
    """The one to take the columns from, when none of the rows is wanted."""
    return max(blocks, key=lambda block: (block.rows, bool(block.schemas)))


def even_slices(blocks: Sequence[Block], partitions: int) -> list[Slices]:
    """Feeds that each read an equal run of the blocks' rows."""
    sizes = [block.rows for block in blocks]
    feeds = []
    for spans in overlaps(sizes, even_cuts(sum(sizes), partitions)):
        spans = spans or [(blocks.index(most_telling(blocks)), 0, 0)]  # no rows, but their columns
        feeds.append(Slices([(blocks[index].handle, start, stop) for index, start, stop in spans]))
    return feeds
