"""A stage's result, still where its calls left it."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from mrframe.dataflow import even_cuts, overlaps
from mrframe.kernels import tables
from mrframe.runtime.calls import Slices
from mrframe.runtime.executor import Call, Handle


@dataclass(frozen=True)
class Block:
    handle: Handle
    rows: int
    schemas: Sequence[pa.Schema]


def schema_of(blocks: Sequence[Block]) -> pa.Schema:
    """Empty blocks say what the columns are only when there are no rows."""
    telling = [block for block in blocks if block.rows] or blocks
    return tables.common_schema([schema for block in telling for schema in block.schemas])


def slice_calls(blocks: Sequence[Block], partitions: int) -> list[Call]:
    """Calls that each read an equal run of the blocks' rows."""
    sizes = [block.rows for block in blocks]
    calls = []
    for spans in overlaps(sizes, even_cuts(sum(sizes), partitions)):
        spans = spans or [(sizes.index(max(sizes)), 0, 0)]  # no rows, but their columns
        feed = Slices([(start, stop) for _, start, stop in spans])
        calls.append(Call(feed, [blocks[index].handle for index, _, _ in spans]))
    return calls
