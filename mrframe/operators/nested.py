"""Nested columns that Arrow's own conversions to and from Python objects would change.

It cannot infer a map, drops nested times' zones and nanoseconds, and misreads sliced list views.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.algebra.builtin import is_list
from mrframe.kernels import columns, nesting
from mrframe.kernels.python_values import from_python


def is_list_view(type_: pa.DataType) -> bool:
    return bool(pa.types.is_list_view(type_) or pa.types.is_large_list_view(type_))


def is_fragile(type_: pa.DataType) -> bool:
    if not type_.num_fields:
        return False
    return any(
        pa.types.is_map(part)
        or is_list_view(part)
        or getattr(part, "unit", None) == "ns"
        or getattr(part, "tz", None)
        for part in nesting.parts(type_)
    )


def is_none(value: Any) -> bool:
    return value is None


def rebuilt(
    values: Iterable[Any], like: pa.DataType, is_missing: Callable[[Any], bool]
) -> pa.Array:
    """The values decide the type. `like`, which they once had, says which lists are maps."""
    values = [None if is_missing(value) else value for value in values]
    present = [value for value in values if value is not None]
    if not present:
        return pa.nulls(len(values), like if pa.types.is_map(like) else pa.null())
    mask = columns.from_numpy(np.array([value is None for value in values]))
    sizes = (0 if value is None else len(value) for value in values)
    if pa.types.is_map(like) and all(map(_is_map, present)):
        entries = [e for one in present for e in (one.items() if isinstance(one, dict) else one)]
        keys = rebuilt([key for key, _ in entries], like.key_type, is_none)
        items = rebuilt([item for _, item in entries], like.item_type, is_missing)
        keys = keys if entries else pa.nulls(0, like.key_type)
        offsets = columns.lists(keys, np.fromiter(sizes, int)).offsets
        return pa.MapArray.from_arrays(offsets, keys, items, mask=mask)
    if all(isinstance(value, list | tuple | np.ndarray) for value in present):
        inner = like.value_type if is_list(like) or is_list_view(like) else pa.null()
        items = rebuilt([item for value in present for item in value], inner, is_missing)
        return columns.lists(items, np.fromiter(sizes, int), mask)
    if all(isinstance(value, dict) for value in present):
        known = {field.name: field.type for field in like} if pa.types.is_struct(like) else {}
        names = list(dict.fromkeys(name for value in present for name in value))
        if names and all(isinstance(name, str) for name in names):
            fields = [
                rebuilt(
                    [(v or {}).get(name) for v in values], known.get(name, pa.null()), is_missing
                )
                for name in names
            ]
            return pa.StructArray.from_arrays(fields, names, mask=mask)
    return from_python(values)


def _is_map(value: Any) -> bool:
    return isinstance(value, dict) or (
        isinstance(value, list) and all(isinstance(e, tuple) and len(e) == 2 for e in value)
    )
