"""Detect and drop a totals row: a file's last row, labelled as one, that sums a column above it."""

import re
from dataclasses import replace

import numpy as np

from mrframe.errors import option
from mrframe.io.csv.fields import BLOCK_BYTES, Fields, scan
from mrframe.io.csv.values import NUMBERS, parse
from mrframe.kernels.parsing.csv_numbers import FRACTION, STYLE, WHOLE
from mrframe.metrics import Metrics

SMALL_BYTES = 1 << 22  # a file is summed on the mere chance of totals with no label only if small

_LABEL = re.compile(
    r"\W*((grand|sub|overall|row|column)\W?)?"
    r"(totals?|totaux|totale?s?|totaal|totalt|sum|summe|summa|suma|somme|gesamt\w*|insgesamt"
    r"|average|avg|mean|razem|celkem|итого|всего|合計|合计|総計|总计|합계)\b",
    re.IGNORECASE,
)


def without_totals(fields: Fields, metrics: Metrics) -> Fields:
    layout, last = fields.layout, fields.rows - 1
    if layout.options.totals is False or last < 0 or not fields.window.final:
        return fields
    cells = [fields.cell(last, index) for index in range(len(layout.names))]
    label = _LABEL.match(first := next(filter(None, cells), "")) and first
    sparse = not cells[0] and layout.content.file.size < SMALL_BYTES
    if not (layout.options.totals or label or sparse) or not _ends_file(fields):
        return fields
    noted = any(fault.start > fields.starts[last, 0] for fault in fields.faults)
    if layout.options.totals and not noted:
        return fields.only(slice(last))
    summed, place = _is_sum(fields), fields.place(last)
    if label and summed and not noted:
        metrics.warn(f"{place} holds totals, and was left out; {option('totals')} settles it")
        return fields.only(slice(last))
    if label or summed:
        kept = f"{place} looks like a totals row ({label or cells!r}), but was read as data"
        metrics.warn(f"{kept}; {option('totals')} settles it")
    return fields


def _ends_file(fields: Fields) -> bool:
    span, blank = fields.window.range, fields.layout.delimiter.encode() + b" \t\r\n"
    if span.stop is None:
        return True
    rest = replace(span, start=span.stop, stop=None).windows(BLOCK_BYTES)
    return not any(window.data.tobytes().strip(blank) for window in rest)


def _is_sum(fields: Fields) -> bool:
    """Whether a number in the last row is the sum of two or more above it, as far as it shows."""
    last, claims = fields.only(slice(-1, None)), {}
    for index in range(len(fields.layout.names)):
        for notation in NUMBERS:
            parsed = parse(last, index, notation)
            if parsed.together & (WHOLE | FRACTION) and (value := parsed.as_floats()[0]):
                decimals = (parsed.together >> STYLE).bit_length() - 1
                claims[index, notation] = value, 0.51 * 10.0**-decimals + 1e-9 * abs(value)
    sums, counts = dict.fromkeys(claims, 0.0), dict.fromkeys(claims, 0)
    with np.errstate(all="ignore"):
        for window in scan(fields.layout) if claims else ():
            for claim in claims:
                values = parse(window, *claim).as_floats()
                sums[claim] += values.sum()
                counts[claim] += int(np.count_nonzero(values))
        return any(
            counts[claim] > 2 and abs(sums[claim] - 2 * value) <= tolerance
            for claim, (value, tolerance) in claims.items()
        )
