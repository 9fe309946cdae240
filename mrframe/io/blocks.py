"""Read a range of a text file in blocks that start and end on boundaries.

A range is given in raw offsets, and each of its ends moves forward to the next boundary. So ranges
that meet share no byte and miss none, wherever they were cut.
"""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.errors import InputError
from mrframe.io.files import File
from mrframe.kernels import columns

# A boundary follows a match. The bytes are ASCII, so none falls inside a character.
LINE_END = re.compile(rb"\n|\r(?!\n)")
WHITE_SPACE = re.compile(rb"[\t-\f\x1c- ]|\r(?!\n)")

MAX_BLOCK_BYTES = 1 << 30


def boundary(stream: BinaryIO, file: File, offset: int, mark: re.Pattern[bytes]) -> int:
    """The first boundary at or after `offset`."""
    position, size = offset - 1, 256
    while 0 <= position < file.size - 1:
        stream.seek(position)
        window = stream.read(size + 1)  # one more, to see what follows a CR
        if (match := mark.search(window)) and match.start() < size:
            return min(position + match.end(), file.size)
        position, size = position + size, min(2 * size, 1 << 20)
    return file.size if offset else 0


def blocks(
    file: File, start: int, stop: int, size: int, mark: re.Pattern[bytes]
) -> Iterator[tuple[int, NDArray[np.uint8]]]:
    """Each block's offset and bytes, without a byte order mark."""
    with file.open() as stream:
        position = boundary(stream, file, start, mark)
        while position < stop:
            end = boundary(stream, file, min(position + size, stop), mark)
            yield read_block(stream, file, position, end)
            position = end


def read_block(
    stream: BinaryIO, file: File, start: int, stop: int
) -> tuple[int, NDArray[np.uint8]]:
    if stop - start > MAX_BLOCK_BYTES:
        raise InputError(f"{file.path}, line {file.line_at(start)}: over 1 GiB long")
    block = columns.allocate(stop - start, np.uint8)
    stream.seek(start)
    if stream.readinto(block.data) != len(block):  # type: ignore[attr-defined]
        raise InputError(f"{file.path} has shrunk since the job started")
    skipped = 3 if start == 0 and block[:3].tobytes() == codecs.BOM_UTF8 else 0
    return start + skipped, block[skipped:]


def as_text(file: File, offset: int, block: NDArray[np.uint8]) -> pa.Array:
    """The block as one string, which must be UTF-8."""
    from mrframe.kernels.utf8 import is_utf8

    if not is_utf8(block):
        try:
            str(block.data, "utf-8")  # slower, but it says where
        except UnicodeDecodeError as error:
            where = f"{file.path}, line {file.line_at(offset + error.start)}"
            raise InputError(f"{where}: byte {block[error.start]:#04x} is not UTF-8") from None
    return columns.from_spans(pa.large_string(), block, np.array([0, len(block)]))
