"""Read and parse the first lines of a CSV file, from which its layout is detected."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from mrframe.errors import InputError, option
from mrframe.io.blocks import LINE_END, ByteRange, TextWindow
from mrframe.io.content import Content
from mrframe.io.csv.layout import CsvOptions
from mrframe.io.files import File
from mrframe.metrics import Metrics

SAMPLE_BYTES = 1 << 16
SAMPLE_RECORDS = 100  # of which a title may take up half

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_LONG_RUN = re.compile(r'([^,;|\t"\r\n]{256})[^,;|\t"\r\n]+')


class Record(NamedTuple):
    """A record of the sample, with the lines that it spans."""

    cells: list[str]  # trimmed
    first_line: int  # from 0
    next_line: int
    null_values: Sequence[str] = ()

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def reach(self) -> int:
        """The cells up to the last that is not blank."""
        return next((len(self.cells) - i for i, cell in enumerate(self.cells[::-1]) if cell), 0)


def first_window(content: Content, skipped: int) -> TextWindow | None:
    """Enough whole lines to judge by, however wide they are."""
    for window in ByteRange(content).windows(SAMPLE_BYTES):
        window.cut_after_last(LINE_END)
        lines = re.finditer(rb"[^\s,;|][^\r\n]*", window.data[: window.used].data)
        count = len(list(islice(lines, skipped + SAMPLE_RECORDS // 4)))
        if window.final or count >= skipped + (SAMPLE_RECORDS // 4 if window.used < 1 << 22 else 1):
            return window
        window.used = 0
    return None


def first_lines(window: TextWindow, skipped: int) -> list[str]:
    """The sample's lines, with their line ends. A record may span several."""
    text = str(window.decoded(Metrics())[0].data, "utf-8", "surrogateescape")
    lines = islice(_LINE.finditer(text), skipped + 10 * SAMPLE_RECORDS)
    return [line[0].lstrip("\ufeff") for line in lines]


def first_records(
    lines: list[str], skipped: int, delimiter: str, options: CsvOptions
) -> list[Record]:
    quote, shortened = options.quote, map(_shortened, lines[skipped:])
    reader = _reader(shortened, delimiter, options, skipinitialspace=delimiter != " ")
    records: list[Record] = []
    line = skipped
    with suppress(csv.Error):
        for cells in reader:
            trimmed = [cell.strip() for cell in cells]
            record = Record(trimmed, line, skipped + reader.line_num, options.null_values)
            if record.filled or (quote and quote in lines[line]):
                records.append(record)
            if len(records) == SAMPLE_RECORDS:
                break
            line = record.next_line
    return records


def require_closed_quotes(
    file: File, lines: list[str], delimiter: str, options: CsvOptions
) -> None:
    """Refuse an unclosed quote in a title or header, which would swallow the rows below it."""
    if options.quote is None or not any(line.count(options.quote) % 2 for line in lines):
        return
    try:
        list(_reader(lines, delimiter, options, strict=True))
    except csv.Error:
        raise InputError(
            f"{file.path} has a quote that never closes in or above its header; "
            f"{option('skip_rows')} passes over a title"
        ) from None


def quoting_hint(text: str, options: CsvOptions, *, unclosed: bool) -> str:
    """The option that would explain these lines' quotes, for a message. It may be empty."""
    if options.quote and not options.escape and f"\\{options.quote}" in text:
        return " (if a backslash escapes a quote here, give escape='\\\\' (--escape))"
    return " (if quotes are only text here, give quote=None (--quote ''))" * unclosed


def _reader(lines: Iterable[str], delimiter: str, options: CsvOptions, **settings: Any) -> Any:
    escape = None
    if escapable := options.escapable(delimiter):  # the `csv` module's escape takes any character
        escape = escapable[0]
        pairs = re.compile(f"{re.escape(escape)}([{re.escape(escapable)}])?")
        lines = (pairs.sub(lambda pair: pair[0] if pair[1] else 2 * pair[0], x) for x in lines)
    settings |= {"delimiter": delimiter, "quotechar": options.quote, "escapechar": escape}
    return csv.reader(
        lines, quoting=csv.QUOTE_MINIMAL if options.quote else csv.QUOTE_NONE, **settings
    )


def usual_width(records: Sequence[Record]) -> int:
    return Counter(len(record.cells) for record in records).most_common(1)[0][0]


def _shortened(line: str) -> str:
    """Only the start of a value matters here, and the `csv` module refuses a very long one."""
    return _LONG_RUN.sub(r"\1", line) if len(line) > SAMPLE_BYTES else line
