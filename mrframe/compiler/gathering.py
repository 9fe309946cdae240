"""Buffers for compiled code, which may read and write a block past the end of any text."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.compiler.emitter import BLOCK
from mrframe.compiler.intrinsics import R, copy, word
from mrframe.compiler.program import NativeProgram
from mrframe.compiler.values import WORD
from mrframe.kernels import columns

CACHE_LINE = 64


def buffer(size: int) -> NDArray[np.uint8]:
    """So many bytes, with room on both sides."""
    whole = columns.allocate(CACHE_LINE + size + 2 * BLOCK, np.uint8)
    whole[CACHE_LINE - 1] = 0  # ends the search for a character's start, if text is not UTF-8
    return whole[CACHE_LINE : CACHE_LINE + size]


def padded(data: Any) -> NDArray[np.uint8]:
    """A copy of the bytes, in a `buffer`."""
    copied = buffer(len(data))
    copied[:] = np.frombuffer(data, np.uint8)
    return copied


def gathered(
    addresses: NDArray[np.int64], sizes: NDArray[np.int64]
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The bytes at those addresses, end to end in a `buffer`, and their offsets in it."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    data, sources = buffer(int(offsets[-1])), np.ascontiguousarray(addresses)
    _program().run({"sources": sources, "offsets": offsets, "target": data, "count": len(sizes)})
    return data, offsets


def _gather() -> None:
    place = 0
    while place < WORD * R.count:
        start, stop = word(R.offsets + place), word(R.offsets + place + WORD)
        copy(R.target + start, word(R.sources + place), stop - start)
        place += WORD


@cache
def _program() -> NativeProgram:
    return NativeProgram(_gather)
