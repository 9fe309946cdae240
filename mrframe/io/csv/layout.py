"""Find the table in a CSV file: its delimiter, what stands above it, and its columns' names.

Each is taken from the first lines if they leave no doubt. Otherwise the error names the option.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from mrframe.errors import InputError, UsageError, option
from mrframe.io.blocks import LINE_END, Range, Window, encoding_fault
from mrframe.io.content import Content, content_of
from mrframe.io.files import File
from mrframe.io.source import folded
from mrframe.tally import Tally

SAMPLE_BYTES = 1 << 16
SAMPLE_RECORDS = 100  # of which a title may take up half
DELIMITERS = ",\t;|"
UNIT = "record (perhaps one whose quote never closes)"

_SEP_LINE = re.compile(r'"?sep=([\t !#-~])"?[\s,;]*', re.IGNORECASE | re.ASCII)
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
# Numbers, dates and times, loosely: enough to tell a value from a name.
_VALUE = re.compile(
    r"[-+\u2212(]?[$€£]?[.,]?\d[\d.,:/'\u2019\s+TZ-]*(e[-+]?\d+)?[)%]?|[-+]?(nan|inf|infinity)"
    r"|true|false|(\d\d?[ -][a-z]{3,9}[ -]|[a-z]{3,9} \d\d?,? )\d{4}",
    re.IGNORECASE,
)
_LONG_RUN = re.compile(r'([^,;|\t"\r\n]{256})[^,;|\t"\r\n]+')
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n"}
_YEAR = re.compile(r"(19|20)\d\d([-/]\d\d){0,2}")


@dataclass(frozen=True)
class Options:
    """What the user has said of the files. None leaves it to be detected."""

    delimiter: str | None = None
    header: bool | None = None
    names: Sequence[str] | None = None
    quote: str | None = '"'
    skip_rows: int | None = None
    totals: bool | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name, mark in (("delimiter", self.delimiter), ("quote", self.quote)):
            fits = isinstance(mark, str) and len(mark) == 1 and mark.isascii()
            if mark is not None and (not fits or mark in "\r\n\0" or self.delimiter == self.quote):
                raise UsageError(f"a {name} is one ASCII character of its own, not {mark!r}")
        for name, flag in (("header", self.header), ("totals", self.totals)):
            if not isinstance(flag, bool | None):
                raise UsageError(f"{name} is True, False or None, not {flag!r}")
        if not (self.skip_rows is None or (type(self.skip_rows) is int and self.skip_rows >= 0)):
            raise UsageError(f"skip_rows is a number of lines, not {self.skip_rows!r}")
        if (names := self.names) is not None and not (
            isinstance(names, list | tuple) and names and all(type(n) is str for n in names)
        ):
            raise UsageError(f"names takes a list of the columns' names, not {names!r}")


@dataclass(frozen=True)
class Layout:
    content: Content
    delimiter: str
    quote: str | None
    names: tuple[str, ...]
    slack: int  # blank fields that may follow a record's own, as a trailing separator leaves
    start: int  # of the first record after any header
    header: bool
    skipped_lines: int  # above the table
    totals: bool | None

    @property
    def body(self) -> Range:
        return Range(self.content, self.start, unit=UNIT)

    def __str__(self) -> str:
        notes = [str(self.content), f"delimiter {self.delimiter!r}"]
        notes += ["a header" if self.header else "no header"]
        notes += [f"the table starts at line {self.skipped_lines + 1}"] * bool(self.skipped_lines)
        return ", ".join(notes + ["a trailing separator"] * bool(self.slack))


class _Record(NamedTuple):
    cells: list[str]  # trimmed
    first_line: int  # from 0
    next_line: int

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def reach(self) -> int:
        """The cells up to the last that is not blank."""
        return next((len(self.cells) - i for i, cell in enumerate(self.cells[::-1]) if cell), 0)


def detect(file: File, options: Options, known: Sequence[str]) -> tuple[Layout, Window] | None:
    """The layout and the body's first window, or None for a blank file. `known` are the names in
    the files before this one."""
    content, skipped = content_of(file, options.encoding), options.skip_rows or 0
    if (window := _sample(content, skipped)) is None:
        return None
    text = str(window.decoded(Tally())[0].data, "utf-8", "surrogateescape")
    lines = [line[0] for line in islice(_LINE.finditer(text), skipped + 10 * SAMPLE_RECORDS)]
    delimiter = options.delimiter
    if len(lines) > skipped and (stated := _SEP_LINE.fullmatch(lines[skipped])):
        delimiter, skipped = delimiter or stated[1], skipped + 1
    delimiter = delimiter or _delimiter(file, lines, skipped, options)
    if not (records := _records(lines, skipped, delimiter, options.quote)):
        if not text.strip(delimiter + " \t\r\n") or len(lines) <= skipped:
            return None
        raise InputError(f"cannot find the first record of {file.path}; give {option('skip_rows')}")
    if options.skip_rows is None:
        records = records[_table_start(file, records, options, known) :]
    first, rows = records[0], records[1:]
    header = _is_header(file, first, rows, options, known)
    names = _names(file, records, header, options)
    if header and not (cells := "".join(first.cells)).isascii():
        raw = np.frombuffer(cells.encode(errors="surrogateescape"), np.uint8)
        if fault := encoding_fault(raw, content):
            raise InputError(f"{file.path}, line {first.first_line + 1}: {fault}")
    above = first.next_line if header else first.first_line
    _require_closed_quotes(file, lines[skipped:above], delimiter, options.quote)
    slack = max(len(first.cells), _usual_width(records), len(names)) - len(names)
    if len(first.cells) == len(names) and any(row.reach > len(names) for row in rows):
        slack = 0  # the further fields hold values, so they are no trailing separators
    ends = [0, *(end.end() for end in islice(LINE_END.finditer(window.data.data), above))]
    start = ends[above] if above < len(ends) else len(window.data)
    layout = Layout(
        content, delimiter, options.quote, names, slack, window.offset + start, header,
        first.first_line, options.totals,
    )  # fmt: skip
    body = window.data[start:]
    return layout, Window(layout.body, body, layout.start, 0, window.final, len(body))


def _sample(content: Content, skipped: int) -> Window | None:
    """Enough whole lines to judge by, however wide they are."""
    for window in Range(content).windows(SAMPLE_BYTES):
        window.cut_after_last(LINE_END)
        lines = re.finditer(rb"[^\s,;|][^\r\n]*", window.data[: window.used].data)
        count = len(list(islice(lines, skipped + SAMPLE_RECORDS // 4)))
        if window.final or count >= skipped + (SAMPLE_RECORDS // 4 if window.used < 1 << 22 else 1):
            return window
        window.used = 0
    return None


def _records(lines: list[str], skipped: int, delimiter: str, quote: str | None) -> list[_Record]:
    reader = csv.reader(
        map(_shortened, lines[skipped:]),
        delimiter=delimiter,
        quotechar=quote,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        skipinitialspace=delimiter != " ",
    )  # fmt: skip
    records: list[_Record] = []
    line = skipped
    with suppress(csv.Error):
        for cells in reader:
            record = _Record([cell.strip() for cell in cells], line, skipped + reader.line_num)
            if record.filled or (quote and quote in lines[line]):
                records.append(record)
            if len(records) == SAMPLE_RECORDS:
                break
            line = record.next_line
    return records


def _require_closed_quotes(file: File, lines: list[str], delimiter: str, quote: str | None) -> None:
    """Or a title or a header would swallow the rows below it."""
    if quote is None or not any(line.count(quote) % 2 for line in lines):
        return
    try:
        list(csv.reader(lines, delimiter=delimiter, quotechar=quote, strict=True))
    except csv.Error:
        raise InputError(
            f"{file.path} has a quote that never closes in or above its header; "
            f"{option('skip_rows')} passes over a title"
        ) from None


def _shortened(line: str) -> str:
    """Only the start of a value matters here, and the `csv` module refuses a very long one."""
    return _LONG_RUN.sub(r"\1", line) if len(line) > SAMPLE_BYTES else line


def _usual_width(records: Sequence[_Record]) -> int:
    return Counter(len(record.cells) for record in records).most_common(1)[0][0]


def _delimiter(file: File, lines: list[str], skipped: int, options: Options) -> str:
    """The one that cuts the most records into one number of fields, if that is several."""
    scores = {}
    for delimiter in DELIMITERS:
        if delimiter == options.quote or not any(delimiter in line for line in lines):
            continue
        records = _records(lines, skipped, delimiter, options.quote)
        if not (several := [record for record in records if len(record.cells) > 1]):
            continue
        width = _usual_width(several)
        if options.names and len(options.names) not in range(several[0].reach, width + 1):
            width = len(options.names)
        table = [record for record in several if record.reach <= width <= len(record.cells) + 1]
        proven = bool(table) and _is_proven(table[0], table[1:])
        single = len(records[0].cells) == 1 and not proven and 2 * len(table) <= len(records)
        if single or not table:
            continue  # one column, whose text has this character in places
        # A quote that is left inside a cell was no field's start: the mark of a wrong delimiter.
        stray = sum(f"{other}{options.quote}" in cell for other in DELIMITERS
                    for record in table[:10] for cell in record.cells)  # fmt: skip
        exact = sum(len(record.cells) == width for record in table)
        scores[delimiter] = (exact / len(records), proven, -stray)
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if "\t" in best and re.search(r"\.(tsv|tab)(\.\w+)?$", file.path, re.IGNORECASE):
        return "\t"
    if len(best) > 1:
        either = " or ".join(map(repr, best))
        raise InputError(f"{file.path} could be separated by {either}; give {option('delimiter')}")
    return best[0] if best else ","


def _table_start(file: File, records: list[_Record], options: Options, known: Sequence[str]) -> int:
    """Lines are passed over only if they are sparse, and what follows is sure to be a header."""
    width = Counter(record.reach for record in records[len(records) // 2 :]).most_common(1)[0][0]
    for index, record in enumerate(records[: SAMPLE_RECORDS // 2]):
        above, below = records[:index], records[index + 1 :]
        if _repeats(record, options.names or known):
            return index if all(other.filled < record.filled for other in above) else 0
        narrow = record.filled < max(width - 1, 2) or len(record.cells) < width
        if narrow or record.cells[0].startswith("# "):
            continue
        sparse = all(
            len(other.cells) < record.reach
            or (other.filled == 1 and other.cells[0])
            or 2 * other.filled <= record.filled > 2
            or other.cells[0].startswith("#")
            for other in above
        )
        if not above or not sparse:
            break
        comment = above[-1].cells[0].startswith("#") and len(above[-1].cells) < len(record.cells)
        apart = comment or above[-1].next_line < record.first_line
        if _is_proven(record, below) or (apart and not any(map(_VALUE.fullmatch, record.cells))):
            return index
        if above[0].filled == 1 and options.header is not False and not options.names:
            lone = len(above[0].cells) == 1 and 2 * len(below) >= len(above)
            if lone or (record.filled > 2 and above[0].cells[0]):
                raise InputError(
                    f"{file.path}, line {above[0].first_line + 1} has one value, and line "
                    f"{record.first_line + 1} has {record.filled}; give {option('skip_rows')} for "
                    f"a title, or {option('delimiter')} if {record.cells[:4]} is one value"
                )
        break
    return 0


def _repeats(record: _Record, names: Sequence[str]) -> bool:
    return bool(names) and {folded(c) for c in record.cells if c} == set(map(folded, names))


def _value_columns(first: _Record, rows: Sequence[_Record]) -> dict[int, list[str]]:
    """The columns that mostly hold numbers or dates below the first record."""
    found = {}
    for index in range(len(first.cells)):
        cells = [row.cells[index] for row in rows[:20] if index < len(row.cells)]
        cells = [cell for cell in cells if cell.lower() not in _MISSING]
        if 2 * sum(bool(_VALUE.fullmatch(cell)) for cell in cells) > len(cells):
            found[index] = cells
    return found


def _is_proven(first: _Record, rows: Sequence[_Record]) -> bool:
    """Whether it is a header beyond doubt: it has a word above a column of values."""
    cells = (first.cells[index] for index in _value_columns(first, rows))
    return any(cell.lower() not in _MISSING and not _VALUE.fullmatch(cell) for cell in cells)


def _is_header(
    file: File, first: _Record, rows: list[_Record], options: Options, known: Sequence[str]
) -> bool:
    if options.header is not None:
        return options.header
    if _repeats(first, options.names or known) or _is_proven(first, rows):
        return True
    if options.names:
        return False
    if not rows:
        return not any(map(_VALUE.fullmatch, first.cells))
    if values := _value_columns(first, rows):
        above = [first.cells[index] for index in values]
        below = [cell for cells in values.values() for cell in cells]
        years = all(map(_YEAR.fullmatch, above)) and not any(map(_YEAR.fullmatch, below))
        counted = first.cells[-len(above) :] == [str(n) for n in range(len(above))]
        counted &= first.cells[0] in ("", "0") and not all(map(str.isdigit, below))
        if not any(above):
            if list(values) == [0] and all(first.cells[1:]):
                return True  # an index, as pandas and R write one
        elif not (years or (counted and len(above) > 1)):
            return False
    elif not any(
        c and c == d for row in rows for c, d in zip(first.cells, row.cells, strict=False)
    ):
        return True  # all is text, and CSV's custom is a header
    raise InputError(
        f"{file.path}, line {first.first_line + 1} could be the columns' names or their first "
        f"values: {first.cells[:6]}; give {option('header')}"
    )


def _names(file: File, records: list[_Record], header: bool, options: Options) -> tuple[str, ...]:
    first = records[0]
    # A last column that has neither a name nor a value is a trailing separator's.
    width = min(len(first.cells), max(1, *(record.reach for record in records)))
    if options.names:
        if not width <= len(options.names) <= len(first.cells):
            raise InputError(f"{file.path} has {width} columns, but {len(options.names)} names")
        names = list(options.names)
    else:
        width = width if header else max(width, len(first.cells) - 1)
        cells = first.cells[:width] if header else [""] * width
        names = [cell or f"column{index}" for index, cell in enumerate(cells)]
    if len(set(names)) < len(names):
        raise InputError(
            f"{file.path} has two columns of one name: {', '.join(names)}; give {option('names')}"
        )
    return tuple(names)
