"""Show a table to a person: as text for a terminal, or as HTML for a notebook."""

import html
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TextIO

import pyarrow as pa

from mrframe.errors import escaped
from mrframe.io.spelling import text_value
from mrframe.io.to_text import python_values
from mrframe.kernels import columns

BAR_WIDTH = 40
CELL_CHARACTERS = 80  # of a preview


def print_table(
    table: pa.Table, bars: str | None, limit: int | None, stream: TextIO, *, preview: bool = False
) -> None:
    """Print a table. `bars` names a column to chart. A `preview` adds types, and cuts values."""
    from rich import box
    from rich.bar import Bar
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    shown = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for field in table.schema:
        side = "left" if columns.is_variable(field.type) else "right"
        heading = _cell(field.name) + (f"\n{_cell(str(field.type), True)}" if preview else "")
        shown.add_column(Text(heading), justify=side, overflow="fold")  # type: ignore[arg-type]
    heights = table[bars].to_pylist() if bars else []
    tallest = max(heights, default=0) or 1
    for i, row in enumerate(_rows(table[:limit])):
        bar = [Bar(tallest, 0, heights[i], width=BAR_WIDTH, color="cyan")] if bars else []
        shown.add_row(*(Text(_cell(v, preview), "dim" if v is None else "") for v in row), *bar)
    console = Console(file=stream, width=None if stream.isatty() else 1 << 14, force_jupyter=False)
    console.print(shown)
    if left := table.num_rows - shown.row_count:
        console.print(f"... and {left:,} more rows; --format table shows them all", style="dim")


def as_html(types: Mapping[str, Any], table: pa.Table | None, caption: str) -> str:
    """An HTML table. Names and values are escaped, so none is taken for markup or for MathJax."""

    def row(tag: str, values: Sequence[Any]) -> str:
        cells = (f"<{tag}>{html.escape(_cell(value, True))}</{tag}>" for value in values)
        return f"<tr>{''.join(cells)}</tr>"

    head = row("th", list(types)) + row("td", [str(type_ or "?") for type_ in types.values()])
    body = "".join(row("td", values) for values in (() if table is None else _rows(table)))
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>{html.escape(caption)}</caption>'
        f"<thead>{head}</thead><tbody>{body}</tbody></table>"
    )


def _rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    return zip(*(python_values(column.combine_chunks()) for column in table.columns), strict=True)


def _cell(value: Any, short: bool = False) -> str:
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.10g}"
    text = "null" if value is None else text_value(value)
    return escaped(
        f"{text[: CELL_CHARACTERS - 3]}..." if short and len(text) > CELL_CHARACTERS else text
    )
