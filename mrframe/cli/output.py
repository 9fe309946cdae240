"""Deliver a result: as a table for a person, or as CSV, JSON or Parquet for a program."""

import io
import os
import sys

import pyarrow as pa

from mrframe import writers
from mrframe.cli.options import OutputFormat, OutputOptions
from mrframe.dataflow import BATCH_ROWS
from mrframe.display import print_table
from mrframe.errors import UsageError
from mrframe.io import formats
from mrframe.io.commit import output_at
from mrframe.io.commit.output import Output, OutputSpec, Part
from mrframe.io.memory import TableSource
from mrframe.io.storage import locate, open_output
from mrframe.options import Options
from mrframe.plan.nodes import Read
from mrframe.runtime import session

SCREENFUL_ROWS = 200  # of a table that nobody asked for by name

# CSV under one of these names would be a file that nothing can open.
_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".arrow", ".feather", ".npy", ".zip", ".xz")


class Destination:
    """Where a result goes, in which format. It is made first, so a bad `--output` costs no work."""

    def __init__(self, given: OutputOptions) -> None:
        self._path = None if given.output == "-" else given.output
        self._overwrite, self._limit = given.overwrite, None if given.format else SCREENFUL_ROWS
        self._format = _format(self._path, given)
        if given.spreadsheet and not isinstance(self._format, formats.Csv):
            raise UsageError("--spreadsheet applies to CSV only")
        if self._path is not None:
            check_writable(self._path, given.overwrite)

    def write(self, table: pa.Table, *, bars: str | None = None) -> None:
        """`bars` names a column for a table to chart."""
        if self._path is None:
            self._print(table, bars)
        elif self._format is None:
            print_table(table, bars, None, text := io.StringIO())
            write_bytes(self._path, text.getvalue().encode(), self._overwrite)
        else:
            on_cluster = session.settings().address or os.environ.get("RAY_ADDRESS")
            if on_cluster and locate(self._path).filesystem is None:
                session.init(workers=0)  # its workers may not see this disk
            plan = Read(TableSource(table, None))
            how = writers.WriteOptions(self._path, overwrite=self._overwrite, single=True)
            writers.write(plan, Options(), self._format, how)

    def _print(self, table: pa.Table, bars: str | None) -> None:
        if self._format is None:
            if isinstance(sys.stdout, io.TextIOWrapper):
                encoding = None if sys.stdout.isatty() else "utf-8"
                sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
            print_table(table, bars, self._limit, sys.stdout)
        else:
            rows = pa.BufferOutputStream()
            self._format.write(rows, table.schema, table.to_batches(BATCH_ROWS))
            self._format.join(sys.stdout.buffer, table.schema, [pa.BufferReader(rows.getvalue())])
        sys.stdout.flush()


def _format(path: str | None, given: OutputOptions) -> formats.Format | None:
    """None for a table."""
    suffix, compression = writers.suffixes_of(path or "")
    if suffix in _NOT_WRITTEN:
        raise UsageError(f"{path} cannot be written; the formats are CSV, JSON and Parquet")
    if suffix in formats.Parquet.suffixes:
        if given.format:
            raise UsageError(f"{path} would be Parquet, but --format is {given.format}")
        return formats.Parquet()
    if given.format is OutputFormat.JSON or (not given.format and suffix in formats.Json.suffixes):
        return formats.Json(array=suffix not in (".jsonl", ".ndjson"))
    on_screen = path is None and sys.stdout.isatty() and not given.spreadsheet
    if given.format is OutputFormat.TABLE or (not given.format and on_screen):
        if compression:
            raise UsageError(f"{path} would be compressed, but --format is table")
        return None
    return writers.csv_format(path or "", None, given.spreadsheet)


def check_writable(path: str, overwrite: bool) -> None:
    with _one_file(path, overwrite):
        pass


def write_bytes(path: str, data: bytes, overwrite: bool) -> None:
    with _one_file(path, overwrite) as output:
        with output.writing(), open_output(output.staging / "whole") as stream:
            stream.write(data)
        output.commit_file(Part("whole", [], len(data)))


def _one_file(path: str, overwrite: bool) -> Output:
    return output_at(locate(path), OutputSpec("overwrite" if overwrite else "error"))
