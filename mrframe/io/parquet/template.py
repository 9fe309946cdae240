"""Recognise a Parquet footer as another's but for its one row group, as many small files' are.

Comparing bytes takes a tenth of the time that Arrow takes to parse them. The task that reads a file
checks the rest of its footer.
"""

import re
from typing import NamedTuple

from mrframe.kernels.parsing import parquet_footer

_ONE_GROUP = re.compile(rb"([\x80-\xff]{0,8}[\x00-\x7f])\x19\x1c")  # a varint; a list of one struct


class FooterTemplate(NamedTuple):
    """The bytes of a footer before its number of rows, and after its row groups."""

    head: bytes  # the schema
    tail: bytes  # the metadata and the writer's name

    @classmethod
    def of(cls, footer: bytes, chunks: int) -> "FooterTemplate | None":
        stack, table = [0] * parquet_footer.STACK_SIZE, [0] * parquet_footer.CHUNK_FIELDS
        parquet_footer.list_chunks(footer, stack, table * (chunks + 1))  # so that it reads on
        starts = stack[parquet_footer.STARTS :]
        head = starts[parquet_footer.ROW_COUNT]
        tail = next(filter(None, starts[parquet_footer.AFTER_ROW_GROUPS :]), 0)
        return cls(footer[: head + 1], footer[tail:]) if head and tail else None

    def rows(self, footer: bytes) -> int:
        """Of a footer that is like this one and has one row group; otherwise 0."""
        alike = footer.startswith(self.head) and footer.endswith(self.tail)
        if not (alike and (count := _ONE_GROUP.match(footer, len(self.head)))):
            return 0
        zigzag = sum((byte & 127) << 7 * place for place, byte in enumerate(count[1]))
        return 0 if zigzag & 1 else zigzag >> 1
