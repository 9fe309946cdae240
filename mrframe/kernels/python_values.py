"""Convert Arrow arrays to lists of Python values, and back, without changing any value."""

import dataclasses
import datetime as dt
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from mrframe.algebra.builtin import is_number
from mrframe.algebra.categories import OrderedCategories
from mrframe.errors import UsageError
from mrframe.kernels import columns, nesting

# Among these, Arrow would make bytes of text, a date of a datetime, and a time of an integer.
_UNMIXABLE = (str, dt.datetime, dt.date, dt.time, dt.timedelta)
_DAY_NANOSECONDS = 86_400 * 10**9


def to_python(array: pa.Array) -> list[Any]:
    """As `to_pylist`, but quicker: that makes an Arrow scalar of each value on the way."""
    if not array.null_count and is_number(array.type):
        return columns.values(array).tolist()  # type: ignore[no-any-return]
    if isinstance(array.type, OrderedCategories):
        return to_python(columns.cast(array, array.type.categories.type))
    if pa.types.is_dictionary(array.type) and columns.is_variable(array.type.value_type):
        return to_python(array.dictionary_decode())
    if columns.is_variable(array.type):
        return array.to_numpy(zero_copy_only=False).tolist()  # type: ignore[no-any-return]
    require_whole_times(array)
    try:
        return array.to_pylist()  # type: ignore[no-any-return]
    except (OverflowError, ValueError) as error:
        raise UsageError(
            f"Python cannot hold a value of {array.type} ({error}); cast the column first"
        ) from None


def require_whole_times(array: pa.Array) -> None:
    """Refuse nanoseconds and 24:00, which Python's `time` lacks and Arrow would silently drop."""
    has_times = any(map(pa.types.is_time, nesting.parts(array.type)))
    for leaf in nesting.leaves(array) if has_times else ():
        if pa.types.is_time(leaf.type):
            ticks = columns.values(leaf.drop_null().cast(pa.time64("ns"), safe=False))
            if (ticks % 1000).any() or (ticks >= _DAY_NANOSECONDS).any():
                lacks = "Python's time has no nanoseconds, and no 24:00"
                raise UsageError(f"{lacks}; cast the column to int64 first")


def from_python(
    items: Sequence[Any], type_: pa.DataType | None = None, *, maps: bool = False
) -> pa.Array:
    """Python values as a column: records as structs, sets as sorted lists, counters as maps.

    With `maps`, items that are dicts are maps whatever their keys.
    """
    sample = next((item for item in items if item is not None), None)
    if not isinstance(sample, str | bytes | int | float):
        items = list(map(_as_dict_or_list, items))
    if type_ is not None or isinstance(sample, int | float | None):
        return _array(items, type_)
    kinds = set(map(type, items)) - {type(None)}
    if all(issubclass(kind, dict) for kind in kinds):
        keys_are_data = (maps and isinstance(sample, dict)) or any(map(_is_map, items))
        return _maps(items) if keys_are_data else _structs(items)
    if all(issubclass(kind, list | tuple) for kind in kinds) and kinds != {pa.MonthDayNano}:
        members = from_python(list(chain.from_iterable(filter(None, items))))
        return columns.lists(members, _sizes(items), _nulls(items))
    return _array(items, _exact_type(items, kinds))


def _array(items: Sequence[Any], type_: pa.DataType | None) -> pa.Array:
    array = pa.array(items, type_)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _as_dict_or_list(value: Any) -> Any:
    """Convert a record to a dict, and a set or nested array to a list; leave anything else."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, set | frozenset):
        return sorted(value, key=lambda item: (item is None, item != item, item))
    if isinstance(value, np.ndarray) and (value.ndim > 1 or value.dtype.hasobject):
        return value.tolist()
    return value


def _is_map(item: dict[Any, Any] | None) -> bool:
    return isinstance(item, Counter) or any(not isinstance(key, str) for key in item or ())


def _maps(items: Sequence[Any]) -> pa.Array:
    entries = [entry for item in filter(None, items) for entry in item.items()]
    if not entries:  # Arrow has no map whose keys are of no type
        return pa.nulls(len(items))
    keys, values = (from_python([entry[side] for entry in entries]) for side in (0, 1))
    offsets = columns.lists(keys, _sizes(items)).offsets
    return pa.MapArray.from_arrays(offsets, keys, values, mask=_nulls(items))


def _structs(items: Sequence[Any]) -> pa.Array:
    if not (names := list(dict.fromkeys(chain.from_iterable(filter(None, items))))):
        return _array(items, None)
    fields = [from_python([(item or {}).get(name) for item in items]) for name in names]
    return pa.StructArray.from_arrays(fields, names, mask=_nulls(items))


def _sizes(items: Sequence[Any]) -> Any:
    return np.array([len(item or ()) for item in items])


def _nulls(items: Sequence[Any]) -> pa.Array:
    return columns.from_numpy(np.array([item is None for item in items]))


def _exact_type(items: Sequence[Any], kinds: set[type]) -> pa.DataType | None:
    """None if the type that Arrow would choose changes no value. Raises if every type would."""
    for family in _UNMIXABLE:
        if len({issubclass(kind, family) for kind in kinds}) > 1:
            raise TypeError(f"they mix {' and '.join(sorted(kind.__name__ for kind in kinds))}")
    if not any(issubclass(kind, dt.datetime | dt.time | dt.timedelta) for kind in kinds):
        return None
    times = [item for item in items if item is not None]
    zoned = {getattr(time, "tzinfo", None) is not None for time in times}
    if len(zoned) > 1:
        raise TypeError("they mix times with and without a time zone")
    if True in zoned and isinstance(times[0], dt.time):
        raise TypeError("a column's times of day have no time zone")
    if not any(getattr(t, "nanosecond", 0) or getattr(t, "nanoseconds", 0) for t in times):
        return None
    coarse = pa.array(times[:1]).type
    return pa.duration("ns") if pa.types.is_duration(coarse) else pa.timestamp("ns", coarse.tz)
