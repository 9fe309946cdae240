"""Dicts whose keys are known text: displays, and the rows of a Frame."""

import operator
from collections.abc import Iterator, ValuesView
from dataclasses import dataclass
from typing import Any

import numpy as np

from mrframe.compiler.bytecode import Syntax
from mrframe.compiler.intrinsics import bail, form, is_known, load, register, require, text_at, word
from mrframe.compiler.table import implements, intrinsic, static
from mrframe.compiler.values import (
    WORD,
    Column,
    Dict,
    NotCompilable,
    Opaque,
    Row,
    Struct,
    Value,
    is_constant,
)

_NOTHING: Any = object()


@dataclass(frozen=True)
class View(Struct):
    """A dict's keys, values or items."""

    kind = ValuesView
    items: tuple[Value, ...]


def field(column: Column, index: int) -> Any:
    """One value of a column, whose buffers are in registers."""
    number = _number_of(column)
    if column.form is None or (
        column.nullable and not load(np.bool_, register("valid", number) + index)
    ):
        return bail() if column.nulls_bail_out else None
    if column.form is object:
        return Opaque(column.name, column.description, index)
    if column.form is str:
        if picks := register("picks", number):  # a dictionary's indices
            index = load(np.int32, picks + 4 * index)
        start = word(bounds := register("offsets", number) + WORD * index)
        return text_at(register("values", number) + start, word(bounds + WORD) - start)
    value = load(column.form, register("values", number) + _width(column) * index)
    if _is_unsigned(column):
        require(value >= 0)
    return value


_number_of = intrinsic(lambda t, column: t.need(column))
_width = static(lambda column: column.form.itemsize)
_is_unsigned = static(lambda column: column.form == np.uint64)


@static
def _keys(record: Dict | Row) -> tuple[str, ...]:
    return record.keys if isinstance(record, Dict) else tuple(c.name for c in record.columns)


@static
def make_dict(keys: tuple[Value, ...], items: tuple[Value, ...]) -> Dict | dict[Any, Any]:
    if not all(type(key) is str for key in keys):
        if is_constant((keys, items)):
            return dict(zip(keys, items, strict=True))
        raise NotCompilable("it makes a dict whose keys are not constant text")
    merged = dict(zip(keys, items, strict=True))
    return Dict(tuple(merged), tuple(merged.values()))


@implements(Syntax.DICT, tuple)
def _display(parts: tuple[Any, ...], keys_last: bool = False) -> Dict:
    return make_dict(*((parts[-1], parts[:-1]) if keys_last else (parts[::2], parts[1::2])))


@implements(Syntax.DICT_ITEMS, Dict, Dict | Row)
@implements(operator.or_, Dict | Row, Dict | Row)
def _merged(a: Any, b: Any) -> Dict:
    return make_dict(_keys(a) + _keys(b), _values(a) + _values(b))


def _value(record: Any, key: str) -> Any:
    place = _keys(record).index(key)
    return (
        record.items[place] if form(record) is Dict else field(record.columns[place], record.index)
    )


def _values(record: Any) -> tuple[Any, ...]:
    values: tuple[Any, ...] = ()
    for key in _keys(record):
        values += (_value(record, key),)
    return values


@implements(dict.get, Dict | Row)
def _get(record: Any, key: Any, default: Any = None, /) -> Any:
    require(not isinstance(key, list | dict | tuple))
    if is_known(key):
        return _value(record, key) if key in _keys(record) else default
    for name in _keys(record):
        if name == key:
            return _value(record, name)
    return default


@implements(operator.getitem, Dict | Row)
def _item(record: dict[str, Any], key: Any) -> Any:
    value = record.get(key, _NOTHING)
    return bail() if value is _NOTHING else value


@implements(dict.items, Dict | Row)
def _items(record: Any, /) -> View:
    items: tuple[Any, ...] = ()
    for key in _keys(record):
        items += ((key, _value(record, key)),)
    return View(items)


@implements(iter, Dict | Row | View)
def _each(record: Any, /) -> Iterator[Any]:
    return iter(record.items if form(record) is View else _keys(record))


implements(dict.keys, Dict | Row)(lambda record, /: View(_keys(record)))
implements(dict.values, Dict | Row)(lambda record, /: View(_values(record)))
implements(len, Dict | Row)(lambda record, /: len(_keys(record)))
implements(len, View)(lambda view, /: len(view.items))
implements(operator.contains, Dict | Row, str)(lambda record, key: key in _keys(record))
implements(operator.contains, View, str | int | float)(lambda view, item: item in view.items)
