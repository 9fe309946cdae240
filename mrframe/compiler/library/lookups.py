"""Constant dicts, sets, tuples and lists. A long one becomes a table in memory."""

import operator
from collections.abc import Collection, ItemsView, Iterator, KeysView, ValuesView
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.compiler.emitter import BLOCK
from mrframe.compiler.intrinsics import R, bail, boxed, is_known, size_of, table_address, word
from mrframe.compiler.layout import RecordLayout, load_record
from mrframe.compiler.library import keys
from mrframe.compiler.library.sequences import contains, position, tuple_item
from mrframe.compiler.library.text import between
from mrframe.compiler.packed import Packed, pack, shapes_of
from mrframe.compiler.table import implements, intrinsic, static
from mrframe.compiler.translator import TupleIterator
from mrframe.compiler.values import WORD, NotCompilable, Opaque, is_constant, leaves, within
from mrframe.errors import UsageError
from mrframe.kernels import record_keys

# A collection with so few items is searched, or looped over, by code for each.
UNROLLED_SEARCH, UNROLLED_LOOP = 6, 64

Constant: Any = tuple | list | dict | set | frozenset | KeysView | ValuesView | ItemsView


@dataclass(frozen=True, eq=False)
class _Index:
    """A hash table with linear probing. A slot has a key's position in its collection, or -1."""

    slots: NDArray[np.int64]
    size: int
    data: NDArray[np.uint8]  # the encoded keys
    offsets: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class _Items:
    """A collection's items, or a dict's values, by position."""

    packed: Packed
    layout: RecordLayout
    stride: int


def _index(collection: Collection[Any]) -> _Index:
    try:
        codes = list(map(record_keys.encode, collection))
    except UsageError:
        raise NotCompilable("it searches a long collection of what cannot be keys") from None
    if any(leaf != leaf for leaf in leaves(tuple(collection))):
        raise NotCompilable("it looks in a collection that holds a NaN")
    size = 1 << (4 * len(codes)).bit_length()
    slots = [-1] * size
    for number, code in enumerate(codes):
        slot = record_keys.partition_of(code, size)
        while slots[slot] >= 0 and codes[slots[slot]] != code:
            slot = (slot + 1) % size
        slots[slot] = number
    data = np.frombuffer(b"".join([*codes, bytes(BLOCK)]), np.uint8)
    return _Index(np.array(slots), size, data, np.cumsum([0, *map(len, codes)]))


def _values(mapping: dict[Any, Any]) -> _Items:
    return _items(mapping.values())


def _items(collection: Collection[Any]) -> _Items:
    shapes = shapes_of(items := list(collection))
    for part in within(tuple(shapes)):
        if isinstance(part, Opaque):
            raise NotCompilable(f"it chooses among constants, one of which is {part.description}")
    packed = pack(items, shapes)
    return _Items(packed, RecordLayout(shapes), packed.stride)


@static
def _is_table(collection: Collection[Any], short: int = UNROLLED_SEARCH) -> bool:
    """Whether it is constant, long, and of data, as opposed to patterns or functions."""
    if len(collection) <= short or not is_constant(collection):
        return False
    shapes = tuple(shapes_of(list(islice(collection, 1000))))
    return not any(isinstance(part, Opaque) for part in within(shapes))


_index_of = intrinsic(lambda t, collection: t.once(_index, collection))
_items_of = intrinsic(lambda t, collection: t.once(_items, collection))
_values_of = intrinsic(lambda t, mapping: t.once(_values, mapping))


def _find(collection: Collection[Any], key: Any) -> int:
    index, start = _index_of(collection), R.top
    keys.encode(key)
    code, R.top = between(start, R.top), start
    slot = keys.partition_of(start, start + size_of(code), index.size)
    while (number := word(table_address(index.slots) + WORD * slot)) >= 0:
        bounds, data = table_address(index.offsets) + WORD * number, table_address(index.data)
        if between(data + word(bounds), data + word(bounds + WORD)) == code:
            break
        slot = (slot + 1) & (index.size - 1)
    return number


def _item(items: _Items, number: int) -> Any:
    return load_record(items.layout, table_address(items.packed.words) + number * items.stride)


@implements(dict.get, dict)
def _get(mapping: dict[Any, Any], key: Any, default: Any = None, /) -> Any:
    number = _find(mapping, key)
    return _item(_values_of(mapping), number) if number >= 0 else default


@implements(operator.getitem, dict)
def _value(mapping: dict[Any, Any], key: Any) -> Any:
    number = _find(mapping, key)
    return _item(_values_of(mapping), number) if number >= 0 else bail()


@implements(operator.getitem, tuple | list, int)
def _at(items: list[Any], index: int) -> Any:
    if is_known(index) or not _is_table(items):
        return tuple_item(tuple(items), index)
    return _item(_items_of(items), position(index, len(items)))


@implements(operator.contains, Constant)
def _contains(collection: Collection[Any], key: Any) -> bool:
    needs_no_hash = isinstance(collection, tuple | list) or isinstance(key, str | int)
    if needs_no_hash and not _is_table(collection):
        return contains(tuple(collection), key)
    return _find(collection, key) >= 0


@implements(iter, Constant)
def _each(collection: Collection[Any], /) -> Iterator[Any]:
    if not _is_table(collection, UNROLLED_LOOP if type(collection) is tuple else UNROLLED_SEARCH):
        return boxed(TupleIterator(tuple(collection)))
    return (_item(_items_of(collection), number) for number in range(len(collection)))
