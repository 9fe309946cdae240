"""Follow CSV's quoting through a block of lines."""

from mrframe.kernels.intrinsics import BLOCK, bytes_between
from mrframe.kernels.jit import Bytes, kernel

_QUOTE, _LF, _CR = 34, 10, 13


@kernel
def ends_in_quotes(text: Bytes, delimiter: int, quoted: bool) -> bool:
    """A quote opens a value only at its start, and a doubled one inside a value closes nothing."""
    at = 0
    while at < len(text):
        if (
            at % BLOCK == 0
            and at + BLOCK <= len(text)
            and not bytes_between(text, at, _QUOTE, _QUOTE)
        ):
            at += BLOCK
            continue
        if text[at] == _QUOTE:
            if not quoted:
                quoted = at == 0 or text[at - 1] == delimiter or text[at - 1] in (_LF, _CR)
            elif at + 1 < len(text) and text[at + 1] == _QUOTE:
                at += 1
            else:
                quoted = False
        at += 1
    return quoted
