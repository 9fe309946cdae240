"""Estimate how much memory a value takes. Equal values get one estimate, in every process."""

from collections.abc import Collection
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.kernels.columns import decoded_size

SAMPLES = 8  # of a long container's items
OBJECT_BYTES = 48
MAX_DEPTH = 8  # and so a cycle ends


def estimate_size(value: Any, depth: int = 0) -> int:
    if isinstance(value, str | bytes | bytearray):
        return OBJECT_BYTES + len(value)
    if value is None or isinstance(value, int | float) or depth > MAX_DEPTH:
        return OBJECT_BYTES // 2
    if isinstance(value, np.ndarray):
        return _items(value.ravel(), depth) if value.dtype.hasobject else value.nbytes
    if isinstance(value, pa.RecordBatch):
        return sum(map(decoded_size, value.columns))
    if isinstance(value, pa.Table | pa.Array):
        return int(value.nbytes)
    if isinstance(value, list | tuple):
        return OBJECT_BYTES + _items(value, depth)
    if isinstance(value, dict):
        return OBJECT_BYTES + _first_items(value.items(), depth)
    if isinstance(value, set | frozenset):  # whose order differs from process to process
        return OBJECT_BYTES + len(value) * 2 * OBJECT_BYTES
    fields = getattr(value, "__dict__", None)
    return estimate_size(fields, depth + 1) if type(fields) is dict else OBJECT_BYTES


def total_size(values: Collection[Any]) -> int:
    """With no sampling, for when one may be larger than all the others."""
    if set(map(type, values)) <= {int, float, bool}:
        return len(values) * estimate_size(0)
    return sum(map(estimate_size, values))


def _items(items: Any, depth: int) -> int:
    sample = items[:: -(-len(items) // SAMPLES) or 1]
    sizes = [estimate_size(item, depth + 1) for item in sample]
    if len(sample) < len(items) and type(sample[0]) is list and set(map(type, items)) == {list}:
        # Groups differ in length too much for a sample to tell, but their members do not.
        members = (sum(sizes) - len(sample) * OBJECT_BYTES) // max(sum(map(len, sample)), 1)
        return len(items) * OBJECT_BYTES + max(members, OBJECT_BYTES // 2) * sum(map(len, items))
    return _scaled(sizes, len(items))


def _first_items(items: Collection[Any], depth: int) -> int:
    return _scaled([estimate_size(item, depth + 1) for item in islice(items, SAMPLES)], len(items))


def _scaled(sizes: list[int], count: int) -> int:
    return count and (sum(sizes) // len(sizes) + 8) * count
