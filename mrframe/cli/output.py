"""Print a result: as a table for a person, or as CSV or JSON for a program."""

import io
import json
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from mrframe.cli.options import Format
from mrframe.errors import UsageError
from mrframe.kernels import columns

SCREENFUL_ROWS = 200  # of a table that nobody asked for by name
BAR_WIDTH = 40

_NEEDS_QUOTES = re.compile(r'^$|[",\r\n]')


class Destination:
    """Made before the job runs, so that a bad `--output` costs no work."""

    def __init__(self, format: Format | None, path: Path | None) -> None:
        if path is not None:
            if path.exists():
                raise UsageError(f"{path} exists; choose a new name, or remove it")
            if not os.access(path.parent, os.W_OK):
                raise UsageError(f"cannot write {path}: its folder is missing or read-only")
            format = format or (Format.JSON if path.suffix.lower() == ".json" else Format.CSV)
        self._path, self._limit = path, None if format else SCREENFUL_ROWS
        self._format = format or (Format.TABLE if sys.stdout.isatty() else Format.CSV)

    def write(self, table: pa.Table, *, bars: str | None = None) -> None:
        """`bars` names a column for a table to chart."""
        if self._path is None:
            if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
                sys.stdout.reconfigure(encoding="utf-8", write_through=False)
            self._print(table, bars, sys.stdout)
            sys.stdout.flush()
            return
        with tempfile.TemporaryDirectory(dir=self._path.parent, prefix=".mrframe-") as folder:
            with (draft := Path(folder, "draft")).open("w", encoding="utf-8", newline="") as stream:
                self._print(table, bars, stream)
            draft.rename(self._path)

    def _print(self, table: pa.Table, bars: str | None, stream: TextIO) -> None:
        if self._format is Format.TABLE:
            _print_table(table, bars, self._limit, stream)
        elif self._format is Format.CSV:
            for row in (table.column_names, *_rows(table)):
                stream.write(",".join(map(_csv_field, row)) + "\n")
        else:
            objects = (
                _json(dict(zip(table.column_names, row, strict=True))) for row in _rows(table)
            )
            stream.write("[" + ",\n ".join(objects) + "]\n")


def _rows(table: pa.Table) -> Iterator[tuple[Any, ...]]:
    for batch in table.to_batches():
        yield from zip(*map(columns.to_python, batch.columns), strict=True)


def _text(value: Any) -> str:
    if isinstance(value, bool | list | dict):
        return _json(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _csv_field(value: Any) -> str:
    """A null is empty, and empty text is quoted."""
    text = "" if value is None else _text(value)
    return (
        '"' + text.replace('"', '""') + '"'
        if value is not None and _NEEDS_QUOTES.search(text)
        else text
    )


def _json(value: Any) -> str:
    """Strict JSON: NaN and the infinities are strings. A decimal keeps every digit."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_json(str(k))}: {_json(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_json, value)) + "]"
    if isinstance(value, Decimal):
        return str(value)
    plain = (
        value is None
        or isinstance(value, int)
        or (isinstance(value, float) and math.isfinite(value))
    )
    return json.dumps(value if plain else _text(value), ensure_ascii=False)


def _print_table(table: pa.Table, bars: str | None, limit: int | None, stream: TextIO) -> None:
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
    for i, row in enumerate(_rows(table[:limit])):
        bar = [Bar(tallest, 0, heights[i], width=BAR_WIDTH, color="cyan")] if bars else []
        shown.add_row(*(Text(_cell(v), "dim" if v is None else "") for v in row), *bar)
    console = Console(file=stream, width=None if stream.isatty() else 1 << 14)
    console.print(shown)
    if left := table.num_rows - shown.row_count:
        console.print(f"... and {left:,} more rows; --format table shows them all", style="dim")


def _cell(value: Any) -> str:
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.10g}"
    text = "null" if value is None else _text(value)
    # Control codes in the data must not reach the terminal.
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
