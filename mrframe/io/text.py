"""Text files, as one column of lines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from mrframe.dataflow import Needs, Tally, Use
from mrframe.io.blocks import LINE_END, WHITE_SPACE, as_text, blocks
from mrframe.io.files import FileSource, FileSplit
from mrframe.kernels import tables

BLOCK_BYTES = 1 << 18  # a block and its words stay in the second-level cache

_SCHEMA = pa.schema([("line", pa.string())])


class TextSource(FileSource):
    def _columns(self) -> dict[str, pa.DataType]:
        return tables.columns_of(_SCHEMA)

    def _divide(self, parts: int, needs: Needs) -> Sequence[Sequence[FileSplit]]:
        whole_lines = needs != {"line": Use.WORDS}
        ranges = self._byte_ranges(parts)
        return [[TextSplit(*span, whole_lines) for span in part] for part in ranges]

    def __str__(self) -> str:
        return f"read_text {self._described()}"


@dataclass(frozen=True)
class TextSplit(FileSplit):
    start: int
    stop: int
    whole_lines: bool  # if not, a row is a block of any number of words

    def read(self, tally: Tally) -> Iterator[pa.RecordBatch]:
        from mrframe.kernels.text import count_line_ends, split_lines

        mark = LINE_END if self.whole_lines else WHITE_SPACE
        for offset, block in blocks(self.file, self.start, self.stop, BLOCK_BYTES, mark):
            rows = as_text(self.file, offset, block)
            if self.whole_lines:
                rows = split_lines(block)
                tally.rows += len(rows)
            elif len(block):
                unended = offset + len(block) == self.file.size and int(block[-1]) not in b"\r\n"
                tally.rows += count_line_ends(block) + unended
            yield pa.RecordBatch.from_arrays([rows], names=["line"])
