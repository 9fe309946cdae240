"""Deliver a result: as a table for a person, or as CSV, JSON or Parquet for a program."""

import base64
import io
import math
import os
import sys
from typing import Any, TextIO

import pyarrow as pa

from mrframe.cli import inert
from mrframe.cli.options import Format, Writing
from mrframe.dataflow import BATCH_ROWS
from mrframe.errors import UsageError
from mrframe.io import formats
from mrframe.io.memory import TableSource
from mrframe.io.output import Output, open_output
from mrframe.io.rows import text_value
from mrframe.io.storage import locate
from mrframe.kernels import columns
from mrframe.mapreduce.plan import Plan
from mrframe.runtime import session, writing

SCREENFUL_ROWS = 200  # of a table that nobody asked for by name
BAR_WIDTH = 40


class Destination:
    """Made before the job runs, so that a bad `--output` costs no work."""

    def __init__(self, given: Writing) -> None:
        self._path = path = None if given.output == "-" else given.output
        self._overwrite, self._limit = given.overwrite, None if given.format else SCREENFUL_ROWS
        suffix = writing.suffixes_of(path or "")[0]
        on_screen = path is None and sys.stdout.isatty() and not given.spreadsheet
        self._format: formats.Format | None = writing.csv_format(
            path or "", None, given.spreadsheet
        )
        if suffix in formats.Parquet.suffixes:
            if given.format:
                raise UsageError(f"{path} would be Parquet, but --format is {given.format}")
            self._format = formats.Parquet()
        elif given.format is Format.JSON or (not given.format and suffix in formats.Json.suffixes):
            self._format = formats.Json(array=suffix not in (".jsonl", ".ndjson"))
        elif given.format is Format.TABLE or (not given.format and on_screen):
            self._format = None
        if given.spreadsheet and not isinstance(self._format, formats.Csv):
            raise UsageError("--spreadsheet applies to CSV only")
        if path is not None:
            check_writable(path, given.overwrite)

    def write(self, table: pa.Table, *, bars: str | None = None) -> None:
        """`bars` names a column for a table to chart."""
        if self._path is None:
            self._print(table, bars)
        elif self._format is None:
            _print_table(table, bars, None, text := io.StringIO())
            write_bytes(self._path, text.getvalue().encode(), self._overwrite)
        else:
            on_cluster = session.settings().address or os.environ.get("RAY_ADDRESS")
            if on_cluster and locate(self._path).filesystem is None:
                session.init(workers=0)  # its workers may not see this disk
            plan = Plan(TableSource(table, None))
            writing.write(plan, self._format, self._path, None, self._overwrite, single=True)

    def _print(self, table: pa.Table, bars: str | None) -> None:
        if self._format is None:
            if isinstance(sys.stdout, io.TextIOWrapper):
                encoding = None if sys.stdout.isatty() else "utf-8"
                sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
            _print_table(table, bars, self._limit, sys.stdout)
        else:
            rows = pa.BufferOutputStream()
            self._format.write(rows, table.schema, table.to_batches(BATCH_ROWS))
            self._format.join(sys.stdout.buffer, table.schema, [pa.BufferReader(rows.getvalue())])
        sys.stdout.flush()


class Relayed:
    """Stands in for a `Destination` on a cluster: it prints the table as a line, to be `read`."""

    _START = "mrframe-table"

    def __init__(self, role: str) -> None:
        self._role = role

    def write(self, table: pa.Table, *, bars: str | None = None) -> None:
        sink, packing = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(sink, table.schema, options=packing) as writer:
            writer.write_table(table)
        print(self._START, self._role, bars or "", base64.b64encode(sink.getvalue()).decode())

    @classmethod
    def read(cls, line: str) -> dict[str, tuple[pa.Table, str | None]]:
        """The table and its `bars`, by role; nothing if this is some other line."""
        if not line.startswith(cls._START):
            return {}
        _, role, bars, encoded = line.split(" ")
        return {role: (pa.ipc.open_stream(base64.b64decode(encoded)).read_all(), bars or None)}


def check_writable(path: str, overwrite: bool) -> None:
    with Output(locate(path), overwrite):
        pass


def write_bytes(path: str, data: bytes, overwrite: bool) -> None:
    with Output(locate(path), overwrite) as output:
        with output.writing(), open_output(output.draft / "whole") as stream:
            stream.write(data)
        output.commit_file(output.draft / "whole")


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
    for i, row in enumerate(zip(*(c.to_pylist() for c in table[:limit].columns), strict=True)):
        bar = [Bar(tallest, 0, heights[i], width=BAR_WIDTH, color="cyan")] if bars else []
        shown.add_row(*(Text(_cell(v), "dim" if v is None else "") for v in row), *bar)
    console = Console(file=stream, width=None if stream.isatty() else 1 << 14)
    console.print(shown)
    if left := table.num_rows - shown.row_count:
        console.print(f"... and {left:,} more rows; --format table shows them all", style="dim")


def _cell(value: Any) -> str:
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.10g}"
    return inert("null" if value is None else text_value(value))
