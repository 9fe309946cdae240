"""Packed records as Arrow columns, with no Python objects in between."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.compiler.gathering import gathered
from mrframe.compiler.layout import FIRST_TAG, OBJECT
from mrframe.compiler.packed import Packed
from mrframe.compiler.values import SCALAR_WORDS, Dict, Shape, words_in
from mrframe.kernels import columns


def to_arrow(records: Packed, names: Sequence[str], places: Sequence[str]) -> pa.RecordBatch | None:
    """Of dicts, the `names` or else all their keys; of tuples, an item for each of `places`.

    None unless each column is of one type of number or text, in every record that has a value.
    """
    tags = records.words[:, 0]
    present = np.flatnonzero(np.bincount(tags)).tolist()
    if OBJECT in present:
        return None
    fields = {tag: _fields(records.shapes[tag - FIRST_TAG], places) for tag in present}
    if len(orders := {tuple(found) for found in fields.values()}) > 1 or not all(orders):
        return None
    (order,), arrays = orders, {}
    for name in names or order:
        if name not in order:
            return None
        own = {tag: found[name] for tag, found in fields.items() if found[name][0] is not None}
        if len(kinds := {kind for kind, _ in own.values()}) != 1 or not kinds <= set(SCALAR_WORDS):
            return None
        arrays[name] = _column(records, kinds.pop(), {tag: at for tag, (_, at) in own.items()})
    return pa.RecordBatch.from_pydict(arrays)


def _fields(shape: Shape, places: Sequence[str]) -> dict[str, tuple[Shape, int]]:
    """Each field's shape and first word."""
    if isinstance(shape, Dict):
        places, shape = shape.keys, shape.items
    if type(shape) is not tuple or len(shape) != len(places):
        return {}
    starts = accumulate(map(words_in, shape), initial=1)
    return dict(zip(places, zip(shape, starts, strict=False), strict=True))


def _column(records: Packed, kind: type, starts: dict[int, int]) -> pa.Array:
    """`starts` has the value's first word, for each tag that has a value."""
    words = np.zeros((SCALAR_WORDS[kind], len(records)), np.int64)
    valid = np.zeros(len(records), bool)
    for tag, start in starts.items():
        rows = records.words[:, 0] == tag
        np.copyto(words, records.words[:, start : start + len(words)].T, where=rows)
        valid |= rows
    nulls: Any = None if valid.all() else valid
    if kind is str:
        return columns.from_spans(pa.string(), *gathered(words[0], words[1]), nulls)
    return columns.from_numpy(words[0] != 0 if kind is bool else words[0].view(kind), nulls)
