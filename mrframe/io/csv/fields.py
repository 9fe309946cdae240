"""A window of a CSV file, cut into rows and fields."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.errors import InputError, option
from mrframe.io.blocks import Place, Text, Window, as_string, encoding_fault
from mrframe.io.csv.layout import CsvLayout, Repeat
from mrframe.kernels.columns import allocate
from mrframe.kernels.parsing import csv_fields
from mrframe.tally import Tally

BLOCK_BYTES = 1 << 20
SEARCHED_BYTES = 1 << 16

# Every date that `csv_dates` reads has one of these in it.
_LIKE_A_DATE = re.compile(rb"\d([-/. ])[0-9A-Za-z]{1,9}\1\d|[A-Za-z] \d\d?,? \d{4}")


class Fault(NamedTuple):
    start: int
    stop: int
    cause: str


@dataclass(frozen=True)
class Fields:
    layout: CsvLayout
    window: Window
    text: Text
    starts: NDArray[np.int32]  # a row for each sound record
    ends: NDArray[np.int32]
    faults: list[Fault]  # the other records
    unclosed: bool  # whether a quote is open at the window's end

    @property
    def rows(self) -> int:
        return len(self.starts)

    @cached_property
    def may_hold_dates(self) -> bool:
        """A small file with none need not wait for the loop that reads them to be compiled."""
        return len(self.text) > SEARCHED_BYTES or bool(_LIKE_A_DATE.search(self.text.data))

    def column(self, index: int) -> tuple[Text, NDArray[np.int32], NDArray[np.int32], int, int]:
        """As the kernels take it."""
        starts, ends = self.starts.ravel()[index:], self.ends.ravel()[index:]
        return self.text, starts, ends, self.starts.shape[1], _quote(self.layout)

    def only(self, rows: slice | NDArray[np.bool_]) -> Self:
        return replace(self, starts=self.starts[rows], ends=self.ends[rows])

    def strings(self, index: int) -> pa.Array:
        data = allocate(len(self.text) + 16, np.uint8)
        offsets, valid = allocate(self.rows + 1, np.int32), allocate(self.rows, np.bool_)
        csv_fields.gather_text(*self.column(index), data, offsets, valid)
        nulls = None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
        kept = allocate(int(offsets[-1]), np.uint8)  # or each column would hold a window's worth
        kept[:] = data[: len(kept)]
        buffers = [nulls, pa.py_buffer(offsets), pa.py_buffer(kept)]
        return pa.Array.from_buffers(pa.string(), self.rows, buffers)

    def cell(self, row: int, index: int) -> str:
        cell = as_string(self.text[self.starts[row, index] : self.ends[row, index]])
        return cell.strip(self.layout.quote or "").strip()[:80]

    def fault(self, row: int, cause: str) -> Fault:
        return Fault(int(self.starts[row, 0]), int(self.ends[row, -1]), cause)

    def place(self, row: int) -> Place:
        return self.window.place(self.text, int(self.starts[row, 0]))

    def reject(self, faults: Iterable[Fault], tally: Tally, max_errors: int) -> None:
        for start, stop, cause in sorted([*self.faults, *faults]):
            line = self.window.place(self.text, start).line
            tally.reject(cause, as_string(self.text[start:stop]), line, max_errors)


def cut(layout: CsvLayout, window: Window, tally: Tally) -> Fields:
    """Sets how much of the window is used. The last record of a range is in its final window."""
    fields, window.used = _split(layout, window, window.data, window.final)
    text, valid = window.decoded(tally)
    if len(text) != window.used:
        fields, _ = _split(layout, window, text, True)
    fields = fields if valid else _without_undecoded(fields)
    return _without_headers(fields, tally) if layout.header else fields


def _without_undecoded(fields: Fields) -> Fields:
    text, layout = fields.text, fields.layout
    sound, faults = np.ones(fields.rows, np.bool_), list(fields.faults)
    suspects = np.searchsorted(fields.starts[:, 0], np.flatnonzero(text > 127), "right") - 1
    for row in np.unique(suspects[suspects >= 0]).tolist():
        start, stop, _ = fields.fault(row, "")
        if cause := encoding_fault(text[start:stop], layout.content):
            sound[row] = False
            faults.append(Fault(start, stop, cause))
    return replace(fields.only(sound), faults=faults)


def _without_headers(fields: Fields, tally: Tally) -> Fields:
    layout, width = fields.layout, len(fields.layout.names)
    names = _names(layout.header, layout.delimiter, _quote(layout), width, layout.slack)
    if names is None:
        return fields
    found, taken = allocate(fields.rows, np.int32), np.zeros(width, np.bool_)
    count, reordered = csv_fields.find_headers(*fields.column(0), *names, taken, found)
    if not count:
        return fields
    as_data = f"if it is data, give {option('names')} and {option('skip_rows')}, and no header"
    if layout.repeat is Repeat.LIKELY_DATA:
        again = f"{layout.content.file.path} repeats its header in a row, which was read as data"
        tally.warn(f"{again}; if files were joined, read them apart, and {as_data}")
        return fields
    if reordered >= 0:  # not a bad record: to skip it would mix up the columns below it
        again = f"{fields.place(reordered)} repeats the header in another order"
        raise InputError(f"{again}; if files were joined, read them apart, and {as_data}")
    cause = f"the header is repeated (set {option('on_error')} to skip it; {as_data})"
    doubtful = () if layout.repeat is Repeat.HEADER else found[:count].tolist()
    kept = np.ones(fields.rows, np.bool_)
    kept[found[:count]] = False
    faults = [*fields.faults, *(fields.fault(row, cause) for row in doubtful)]
    return replace(fields.only(kept), faults=faults)


@lru_cache(1)
def _names(
    header: bytes, delimiter: str, quote: int, width: int, slack: int
) -> tuple[Text, NDArray[np.int32], NDArray[np.int32]] | None:
    """The header's fields, unless it would be a bad record as a row."""
    text = np.frombuffer(header, np.uint8)
    starts, ends, faults = np.empty((3, 2 * len(text) + width + 3), np.int32)
    rows, *_ = csv_fields.split_records(
        text, True, ord(delimiter), quote, width, slack, starts, ends, faults
    )
    return (text, starts, ends) if rows else None


def scan(layout: CsvLayout) -> Iterator[Fields]:
    """The whole of a file, with no report of its faults."""
    return (cut(layout, window, Tally()) for window in layout.body.windows(BLOCK_BYTES))


def _quote(layout: CsvLayout) -> int:
    return ord(layout.quote) if layout.quote else csv_fields.NO_QUOTE


def _split(layout: CsvLayout, window: Window, text: Text, final: bool) -> tuple[Fields, int]:
    width, delimiter = len(layout.names), layout.delimiter
    starts, ends = (allocate(len(text) + width + 1, np.int32) for _ in range(2))
    found = allocate(3 * (len(text) // 2 + 1), np.int32)
    rows, faulty, used, last = csv_fields.split_records(
        text, final, ord(delimiter), _quote(layout), width, layout.slack, starts, ends, found
    )
    faults = found[: 3 * faulty].reshape(-1, 3).tolist()
    blank = delimiter.encode() + b" \t\r"
    if (rows or faults) and not final and (last or not text[used:].tobytes().strip(blank)):
        used, faults = last, [fault for fault in faults if fault[0] < last]  # it may be the last
        rows -= len(faults) == faulty
    fields = Fields(
        layout,
        window,
        text,
        starts[: rows * width].reshape(rows, width),
        ends[: rows * width].reshape(rows, width),
        [Fault(start, stop, _cause(code, width)) for start, stop, code in faults],
        any(code == csv_fields.UNCLOSED for _, _, code in faults),
    )
    return fields, used


def _cause(code: int, width: int) -> str:
    if code > 0:
        return f"{code} field{'s' * (code != 1)}, not {width}"
    what = "never closes" if code == csv_fields.UNCLOSED else "never closes, or text follows it"
    return f"a quote {what} (if quotes are only text here, unset {option('quote')})"
