"""Print a result as a formatted table on a terminal."""

import math
from typing import Any, TextIO

import pyarrow as pa

from mrframe.cli.terminal import escaped
from mrframe.io.spelling import text_value
from mrframe.io.to_text import python_values
from mrframe.kernels import columns

BAR_WIDTH = 40


def print_table(table: pa.Table, bars: str | None, limit: int | None, stream: TextIO) -> None:
    from rich import box
    from rich.bar import Bar
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    shown = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for field in table.schema:
        side = "left" if columns.is_variable(field.type) else "right"
        shown.add_column(Text(_cell(field.name)), justify=side, overflow="fold")  # type: ignore[arg-type]
    heights = table[bars].to_pylist() if bars else []
    tallest = max(heights, default=0) or 1
    for i, row in enumerate(
        zip(*(python_values(c.combine_chunks()) for c in table[:limit].columns), strict=True)
    ):
        bar = [Bar(tallest, 0, heights[i], width=BAR_WIDTH, color="cyan")] if bars else []
        shown.add_row(*(Text(_cell(v), "dim" if v is None else "") for v in row), *bar)
    console = Console(file=stream, width=None if stream.isatty() else 1 << 14)
    console.print(shown)
    if left := table.num_rows - shown.row_count:
        console.print(f"... and {left:,} more rows; --format table shows them all", style="dim")


def _cell(value: Any) -> str:
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.10g}"
    return escaped("null" if value is None else text_value(value))
