"""Heuristics that tell a CSV file's title from its header, and its header from its first row."""

import re
from collections import Counter
from collections.abc import Sequence

from mrframe.errors import InputError, option
from mrframe.io.csv.layout import CsvOptions, Repeat
from mrframe.io.csv.sample import SAMPLE_RECORDS, Record
from mrframe.io.files import File
from mrframe.io.schemas import folded
from mrframe.kernels.parsing.csv_numbers import MISSING_WORDS

# Numbers, dates and times, loosely: enough to tell a value from a name.
_VALUE = re.compile(
    r"[-+\u2212(]?[$€£]?[.,]?\d[\d.,:/'\u2019\s+TZ-]*(e[-+]?\d+)?[)%]?|[-+]?(nan|inf|infinity)"
    r"|true|false|(\d\d?[ -][a-z]{3,9}[ -]|[a-z]{3,9} \d\d?,? )\d{4}",
    re.IGNORECASE,
)
_MISSING = {"", "-", "--", "?", *MISSING_WORDS}  # none of which is a name
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_YEAR = re.compile(r"(19|20)\d\d([-/]\d\d){0,2}")
_LABEL = re.compile(r"0|[1-9][0-9]{0,2}")
_DAY, _MONTH = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])"
_NAME = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
    r"|sept?(ember)?|oct(ober)?|nov(ember)?|dec(ember)?)"
)
# One that starts with its year is left out, as it sorts well as text; and so is a version, 1.2.10.
LIKE_A_DATE = re.compile(
    r"([a-z]+,? )?(?!\d\.\d+\.\d\d$|\d+\.\d\.\d\d$)"
    rf"({_DAY}[-/.]{_MONTH}[-/.]|{_MONTH}[-/.]{_DAY}[-/.]"
    rf"|({_DAY}[-/. ]?)?{_NAME}[-/. ]?|{_NAME}[-. ]{_DAY},?[- ])"
    r"(\d\d){1,2}([ T:,].*)?",
    re.IGNORECASE,
)
_NO_NUMBER = re.compile(rf"true|false|\d{{4}}-\d\d-\d\d.*|{LIKE_A_DATE.pattern}", re.IGNORECASE)
_SETTLES = f"{option('header')} settles it"


def table_start(
    file: File, records: list[Record], options: CsvOptions, known: Sequence[str]
) -> int:
    """The index of the table's first record. Only sparse lines above a sure header are skipped."""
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


def is_header(
    file: File, first: Record, rows: list[Record], options: CsvOptions, known: Sequence[str]
) -> tuple[bool, str]:
    """Whether `first` is a header, and a warning if that is a guess."""
    if options.header is not None:
        return options.header, ""
    if _repeats(first, options.names or known) or _is_proven(first, rows):
        return True, ""
    has_word = has_word_above_values(first, rows)
    if options.names and not has_word:
        return False, ""
    if not rows:
        return not any(map(_VALUE.fullmatch, first.cells)), ""
    doubt = (
        f"{file.path}, line {first.first_line + 1} could be the columns' names or their first "
        f"values: {first.cells[:6]}"
    )
    if values := _value_columns(first, rows):
        above = [first.cells[index] for index in values]
        below = [cell for cells in values.values() for cell in cells]
        labels = _are_labels(first, rows, list(values))
        if has_word or any(_is_misplaced(first.cells[i], cells) for i, cells in values.items()):
            if labels or len(rows) > 1:  # one row cannot show what its columns hold
                return True, f"{doubt}; they were read as names, and {_SETTLES}" * (not labels)
            raise InputError(f"{doubt}; give {option('header')}")
        years = all(map(_YEAR.fullmatch, above)) and not any(map(_YEAR.fullmatch, below))
        counted = first.cells[-len(above) :] == [str(n) for n in range(len(above))]
        counted &= first.cells[0] in ("", "0") and not all(map(str.isdigit, below))
        if not any(above):
            if list(values) == [0] and all(first.cells[1:]):
                return True, ""  # an index, as pandas and R write one
        elif not (years or (counted and len(above) > 1)):
            return False, f"{doubt}; they were read as values, and {_SETTLES}" * labels
    elif not any(
        c and c == d for row in rows for c, d in zip(first.cells, row.cells, strict=False)
    ):
        return True, ""  # all is text, and CSV's custom is a header
    raise InputError(f"{doubt}; give {option('header')}")


def _are_labels(first: Record, rows: Sequence[Record], places: Sequence[int]) -> bool:
    """Whether the numbers at those places count up as columns' labels do: shop,1,2 or 0,1,2."""
    numbers = [int(first.cells[i]) for i in places if _LABEL.fullmatch(first.cells[i])]
    if len(numbers) < 2 or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
        return False
    words = [(i, cell) for i, cell in enumerate(first.cells) if not _VALUE.fullmatch(cell)]
    if any(row.cells[i : i + 1] == [word] for row in rows for i, word in words):
        return False
    if not words:
        return numbers[:3] == [0, 1, 2]
    return numbers[0] <= 1 or len(numbers) > 2


def _is_misplaced(cell: str, below: Sequence[str]) -> bool:
    """Whether it is a small number above dates or booleans."""
    return bool(_LABEL.fullmatch(cell)) and all(map(_NO_NUMBER.fullmatch, below))


def has_row_names(records: Sequence[Record]) -> bool:
    """Whether each row has a cell more than the header, and a first of its own, as R writes."""
    first, *rows = records
    return (
        first.filled == len(first.cells)
        and not all(map(_VALUE.fullmatch, first.cells))
        and {len(row.cells) for row in rows} == {len(first.cells) + 1}
        and any(row.reach > len(first.cells) for row in rows)
        and len({row.cells[0] for row in rows} - {""}) == len(rows)
    )


def has_counted_row_names(records: Sequence[Record]) -> bool:
    numbers = [str(number) for number in range(1, len(records))]
    return has_row_names(records) and [row.cells[0] for row in records[1:]] == numbers


def row_names_warning(file: File, header: Record) -> str:
    return (
        f"{file.path}, line {header.first_line + 1} has a name fewer than the rows have values, so "
        f"their first column was read as row names, 'column0'; {option('names')} settles it"
    )


def has_word_above_values(first: Record, rows: Sequence[Record]) -> bool:
    cells = (first.cells[index] for index in _value_columns(first, rows))
    return any(not _is_missing(cell, first) and not _VALUE.fullmatch(cell) for cell in cells)


def meaning_of_repeat(first: Record, others: Sequence[Record]) -> Repeat:
    if has_word_above_values(first, others):
        return Repeat.HEADER
    has_word = any(cell and not _VALUE.fullmatch(cell) for cell in first.cells)
    return Repeat.LIKELY_HEADER if has_word and first.filled > 1 else Repeat.LIKELY_DATA


def _is_proven(first: Record, rows: Sequence[Record]) -> bool:
    """Whether it is a header beyond doubt. With a number too, it may be a row with a stray word."""
    cells = (first.cells[index] for index in _value_columns(first, rows))
    has_number = any(_NUMBER.fullmatch(cell) and not _YEAR.fullmatch(cell) for cell in cells)
    return has_word_above_values(first, rows) and not has_number


def column_names(
    file: File, records: list[Record], header: bool, options: CsvOptions
) -> tuple[str, ...]:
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
    return tuple(names)


def _is_missing(cell: str, record: Record) -> bool:
    return cell.lower() in _MISSING or cell in record.null_values


def _repeats(record: Record, names: Sequence[str]) -> bool:
    return bool(names) and {folded(c) for c in record.cells if c} == set(map(folded, names))


def _value_columns(first: Record, rows: Sequence[Record]) -> dict[int, list[str]]:
    """The columns that mostly hold numbers or dates below the first record."""
    found = {}
    for index in range(len(first.cells)):
        cells = [row.cells[index] for row in rows[:20] if index < len(row.cells)]
        cells = [cell for cell in cells if not _is_missing(cell, first)]
        if 2 * sum(bool(_VALUE.fullmatch(cell)) for cell in cells) > len(cells):
            found[index] = cells
    return found
