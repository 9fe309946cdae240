"""Warn where a column's inferred type changes the result of a job's comparisons.

Both checks read the files again, on the driver, so each runs only where it may find something.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from mrframe.errors import option
from mrframe.io.csv import values
from mrframe.io.csv.columns import CsvColumn, ExampleValue
from mrframe.io.csv.fields import Fields, scan
from mrframe.io.csv.headers import LIKE_A_DATE
from mrframe.io.csv.layout import CsvLayout
from mrframe.kernels import columns

# The search for two spellings of one number gives up after this much.
MAX_WINDOWS = 1 << 10  # of a MiB each
MAX_TABLE_BYTES = 1 << 28
SAMPLED_ROWS = 100


def merged_keys(column: CsvColumn, layouts: Iterable[CsvLayout]) -> str | None:
    """A warning if two spellings of a numeric key, such as 1.1 and 1.10, are one value."""
    import pyarrow.compute as pc

    from mrframe.kernels.grouping import keys
    from mrframe.kernels.grouping.hash_table import KeyTable

    inferred, numbers, spellings = column.inferred(), KeyTable(), KeyTable()
    assert inferred.notations is not None
    cure = f"{option('types')} can declare the column as 'string' or as '{inferred.type}'"
    for count, (fields, index) in enumerate(_windows(column.name, layouts)):
        if count == MAX_WINDOWS or spellings.nbytes > MAX_TABLE_BYTES:
            return f"keys in column {column.name!r} that are one number were merged, if any; {cure}"
        parsed = values.parse(fields, index, inferred.notations[fields.layout.delimiter])
        found = values.convert(parsed, inferred.type)[0]
        rows = columns.from_numpy(np.flatnonzero(columns.values(found.is_valid())))
        found, texts = found.take(rows), pc.utf8_trim_whitespace(fields.strings(index).take(rows))
        # Ids count up as keys are first met, so the two agree until a number has a second spelling.
        apart = numbers.ids(keys.encode([found])) != spellings.ids(keys.encode([found, texts]))
        if apart.any():
            row, number = rows[apart.argmax()].as_py(), found[apart.argmax()].as_py()
            example = ExampleValue(fields.place(row), fields.cell(row, index), column.name)
            return f"{example}, which is one key with another spelling of {number}; {cure}"
    return None


def ranked_dates(column: CsvColumn, layouts: Iterable[CsvLayout]) -> str | None:
    """A warning if most of the first values of a text column that is ordered look like dates."""
    for fields, index in islice(_windows(column.name, layouts), MAX_WINDOWS):
        rows = np.flatnonzero(fields.ends[:, index] > fields.starts[:, index])[:SAMPLED_ROWS]
        cells = {row: fields.cell(row, index) for row in rows.tolist()}
        cells = {row: cell for row, cell in cells.items() if re.search(r"\d", cell)}
        dates = [row for row, cell in cells.items() if LIKE_A_DATE.fullmatch(cell)]
        if 2 * len(dates) > len(cells):
            example = ExampleValue(fields.place(dates[0]), cells[dates[0]], column.name)
            cure = f"every one must fit the {option('date_format')} or the {option('null_values')}"
            return f"{example}, which is text, and was ordered as text; if those are dates, {cure}"
        if len(rows):
            break
    return None


def _windows(name: str, layouts: Iterable[CsvLayout]) -> Iterator[tuple[Fields, int]]:
    for layout in layouts:
        layout.content.file.verify()
        for fields in scan(layout) if name in layout.names else ():
            yield fields, layout.names.index(name)
