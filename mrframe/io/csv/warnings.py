"""Say where a column's inferred type has changed what a job's comparisons mean.

Both checks read the files again, on the driver, so each runs only where it may find something.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from mrframe.errors import option
from mrframe.io.csv import values
from mrframe.io.csv.columns import LIKE_A_DATE, Column, Witness
from mrframe.io.csv.fields import Fields, scan
from mrframe.io.csv.layout import CsvLayout
from mrframe.kernels import columns

MAX_WINDOWS = 256  # of a MiB each, that are searched for two spellings of one number
MAX_SPELLINGS = 1 << 20
SAMPLED_ROWS = 100


def merged_keys(column: Column, layouts: Iterable[CsvLayout]) -> str | None:
    """Of a key that is read as numbers, if two of its spellings are one value, as 1.1 and 1.10."""
    reading, seen = column.reading(), dict[str, str]()
    assert reading.notations is not None
    cure = f"{option('types')} can declare the column as 'string' or as '{reading.type}'"
    for count, (fields, index) in enumerate(_windows(column.name, layouts)):
        if count == MAX_WINDOWS or len(seen) > MAX_SPELLINGS:
            return f"keys in column {column.name!r} that are one number were merged, if any; {cure}"
        parsed = values.parse(fields, index, reading.notations[fields.layout.delimiter])
        numbers, encoded = values.convert(parsed, reading.type)[0], fields.strings(index)
        ids = columns.values(encoded.dictionary_encode("encode").indices)
        rows = np.sort(np.unique(ids, return_index=True)[1])
        found = numbers.take(columns.from_numpy(rows)).to_pylist()
        for row, number in zip(rows.tolist(), found, strict=True):
            cell = fields.cell(row, index)
            if number is not None and (first := seen.setdefault(repr(number + 0), cell)) != cell:
                witness = Witness(fields.place(row), cell, column.name)
                return f"{witness}, which as a number is one key with {first!r}; {cure}"
    return None


def ranked_dates(column: Column, layouts: Iterable[CsvLayout]) -> str | None:
    """Of a column of text whose order is used, if most of its first values look like dates."""
    for fields, index in islice(_windows(column.name, layouts), MAX_WINDOWS):
        rows = np.flatnonzero(fields.ends[:, index] > fields.starts[:, index])[:SAMPLED_ROWS]
        cells = {row: fields.cell(row, index) for row in rows.tolist()}
        cells = {row: cell for row, cell in cells.items() if re.search(r"\d", cell)}
        dates = [row for row, cell in cells.items() if LIKE_A_DATE.fullmatch(cell)]
        if 2 * len(dates) > len(cells):
            witness = Witness(fields.place(dates[0]), cells[dates[0]], column.name)
            cure = f"give their {option('date_format')}, and any {option('null_values')}"
            return f"{witness}, which is text, and was ordered as text; if those are dates, {cure}"
        if len(rows):
            break
    return None


def _windows(name: str, layouts: Iterable[CsvLayout]) -> Iterator[tuple[Fields, int]]:
    for layout in layouts:
        for fields in scan(layout) if name in layout.names else ():
            yield fields, layout.names.index(name)
