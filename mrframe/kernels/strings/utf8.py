"""Validate UTF-8 with no branch on the text, so that the loop runs on whole vectors of bytes."""

import numpy as np
from numpy.typing import NDArray

from mrframe.kernels.compiling.jit import Bytes, kernel

B = np.uint8
_REACH = 3  # how far back a byte can be from the start of its character
_BLOCK_BYTES = 1 << 12
_NOTHING = bytes(_REACH)


def is_utf8(text: NDArray[np.uint8]) -> bool:
    if _is_ascii(text):
        return True
    ends = (
        _NOTHING + text[:_REACH].tobytes(),
        (_NOTHING + text[-_REACH:].tobytes())[-_REACH:] + b"\0",
    )
    return _follows(text) and all(_follows(np.frombuffer(end, B)) for end in ends)


@kernel
def _is_ascii(text: Bytes) -> bool:
    """Several times quicker than `_follows`, and it stops at the first block that is not."""
    for start in range(0, len(text), _BLOCK_BYTES):
        bits, block = B(0), text[start : start + _BLOCK_BYTES]
        for i in range(len(block)):
            bits = B(bits | block[i])
        if bits & 0x80:
            return False
    return True


@kernel
def _follows(text: Bytes) -> bool:
    """Whether each byte after the first `_REACH` may follow those before it."""
    faults = B(0)
    for i in range(len(text) - _REACH):
        third, second, last, byte = text[i], text[i + 1], text[i + 2], text[i + 3]
        due = (last >= B(0xC0)) | (second >= B(0xE0)) | (third >= B(0xF0))
        fault = (
            (due != (B(byte & B(0xC0)) == B(0x80)))
            | (B(byte & B(0xFE)) == B(0xC0))
            | (byte > B(0xF4))
        )
        # Four leads limit their next byte, against overlong forms, surrogates and excess.
        fault |= last == (B(0xE0) if byte < B(0xA0) else B(0xED))
        fault |= last == (B(0xF0) if byte < B(0x90) else B(0xF4))
        faults = B(faults | B(fault))
    return not faults
