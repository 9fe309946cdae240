"""Terminal output and signal handling, without third-party imports so that commands start fast."""

import re
import signal
import sys
from collections.abc import Iterator, Sequence

from mrframe.errors import escaped


def say(message: str) -> None:
    """Print a one-line message to standard error, naming options by their flags alone."""
    message = re.sub(r"\b[a-z_]+= \((--[a-z -]+)\)", r"\1", " ".join(message.splitlines()))
    message = re.sub(r"\S*/mrframe-\w+/(?=standard input)", "", message)
    print(f"mrframe: {escaped(message)}", file=sys.stderr)


def aligned(rows: Sequence[Sequence[object]], *, numbers: int = 0) -> Iterator[str]:
    """Plain columns, the first `numbers` of them set right. Rich takes seconds for 8,000 rows."""
    lines = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = enumerate(zip(line, widths, strict=True))
        yield "  ".join(c.rjust(w) if i < numbers else c.ljust(w) for i, (c, w) in cells).rstrip()


def exit_on_sigterm() -> None:
    """Turn SIGTERM into a normal exit, which stops the workers and removes unfinished output."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
