"""Find the table in a CSV file: its delimiter, what stands above it, and its columns' names.

Each is taken from the first lines if they leave no doubt. Otherwise the error names the option.
"""

import re
from collections.abc import Sequence
from itertools import islice

import numpy as np

from mrframe.errors import InputError, option
from mrframe.io.blocks import LINE_END, Window, encoding_fault
from mrframe.io.content import Content, content_of
from mrframe.io.csv.delimiters import find_delimiter
from mrframe.io.csv.fields import zeros
from mrframe.io.csv.headers import (
    column_names,
    has_counted_row_names,
    has_row_names,
    has_word_above_values,
    is_header,
    meaning_of_repeat,
    row_names_warning,
    table_start,
)
from mrframe.io.csv.layout import CsvLayout, CsvOptions, Repeat
from mrframe.io.csv.sample import (
    Record,
    first_lines,
    first_records,
    first_window,
    quoting_hint,
    require_closed_quotes,
    usual_width,
)
from mrframe.io.files import File
from mrframe.io.schemas import folded

_SEP_LINE = re.compile(r'"?sep=([\t !#-~])"?[\s,;]*', re.IGNORECASE | re.ASCII)


def detect(
    file: File, options: CsvOptions, known: Sequence[str]
) -> tuple[CsvLayout, Window] | None:
    """The layout and the body's first window, or None for a blank file. `known` are the names in
    the files before this one."""
    content, skipped = content_of(file, options.encoding), options.skip_rows or 0
    if (window := first_window(content, skipped)) is None:
        return None
    lines = first_lines(window, skipped)
    try:
        return _layout(content, window, lines, options, known)
    except InputError as error:  # quotes that were misread make any of the rest look wrong
        odd = any(line.count(options.quote) % 2 for line in lines if options.quote)
        raise InputError(f"{error}{quoting_hint(''.join(lines), options, unclosed=odd)}") from None


def _layout(
    content: Content, window: Window, lines: list[str], options: CsvOptions, known: Sequence[str]
) -> tuple[CsvLayout, Window] | None:
    file, skipped, delimiter = content.file, options.skip_rows or 0, options.delimiter
    if len(lines) > skipped and (stated := _SEP_LINE.fullmatch(lines[skipped])):
        delimiter, skipped = delimiter or stated[1], skipped + 1
    delimiter = delimiter or find_delimiter(file, lines, skipped, options)
    if not (records := first_records(lines, skipped, delimiter, options)):
        if len(lines) <= skipped or _is_blank(window, delimiter):
            return None
        raise InputError(f"cannot find the first record of {file.path}; give {option('skip_rows')}")
    quoted = all(lines[record.first_line][0] == options.quote for record in records)
    if options.skip_rows is None and not (quoted and has_counted_row_names(records)):
        records = records[table_start(file, records, options, known) :]
    padded = records[0]._replace(cells=["", *records[0].cells])
    row_names = options.header is not False and has_row_names(records)
    if options.names and options.header is None:  # with those, a header must prove itself
        row_names = row_names and has_word_above_values(padded, records[1:])
    records[0] = padded if row_names else records[0]
    first, *rows = records
    others = [row for row in rows if [*map(folded, row.cells)] != [*map(folded, first.cells)]]
    repeat = meaning_of_repeat(first, others)
    if row_names:
        header, warning = True, "" if quoted or options.names else row_names_warning(file, first)
    else:
        below = others if repeat is Repeat.HEADER else rows
        header, warning = is_header(file, first, below, options, known)
    names = column_names(file, records, header, options)
    if header:
        _require_decoded(first, content)
    above = first.next_line if header else first.first_line
    require_closed_quotes(file, lines[skipped:above], delimiter, options)
    ends = [0, *(end.end() for end in islice(LINE_END.finditer(window.data.data), above))]
    start = ends[above] if above < len(ends) else len(window.data)
    if cause := zeros(window.data[:start]):
        raise InputError(f"{file.path} starts with {cause}")
    layout = CsvLayout(
        content=content,
        options=options,
        delimiter=delimiter,
        names=names,
        slack=_slack(records, len(names)),
        start=window.offset + start,
        header="".join(lines[first.first_line : above]).encode(errors="surrogateescape"),
        repeat=repeat,
        skipped_lines=first.first_line,
        row_names=row_names,
        warning=warning,
    )
    body = window.data[start:]
    return layout, Window(layout.body, body, layout.start, 0, window.final, len(body))


def _is_blank(window: Window, delimiter: str) -> bool:
    return not window.data[: window.used].tobytes().strip(delimiter.encode() + b" \t\r\n")


def _require_decoded(header: Record, content: Content) -> None:
    raw = "".join(header.cells).encode(errors="surrogateescape")
    if fault := encoding_fault(np.frombuffer(raw, np.uint8), content):
        raise InputError(f"{content.file.path}, line {header.first_line + 1}: {fault}")


def _slack(records: Sequence[Record], width: int) -> int:
    first, *rows = records
    if len(first.cells) == width and any(row.reach > width for row in rows):
        return 0  # the further fields hold values, so they are no trailing separators
    return max(len(first.cells), usual_width(records), width) - width
