"""Tuples, lists and ranges."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mrframe.compiler.bytecode import Syntax
from mrframe.compiler.intrinsics import (
    allocate,
    assign,
    bail,
    boxed,
    bytes_in,
    copy,
    form,
    has_shape,
    is_known,
    known,
    numbers,
    read,
    refuse,
    require,
    shape_of,
    spend,
    unknown,
    write,
)
from mrframe.compiler.table import implements, static
from mrframe.compiler.values import Bailout, Display, List, Struct, Value

MAX_TUPLE = 10  # items of one whose length is not known; the code after it is copied for each

AnyList: Any = List | Display | list


@dataclass(frozen=True)
class Slice(Struct):
    """A `slice`."""

    kind = slice
    start: int | None
    stop: int | None
    step: int | None


@dataclass(frozen=True)
class Range(Struct):
    """A `range`."""

    kind = range
    start: int
    stop: int
    step: int


implements(slice)(lambda start, stop, step=None, /: Slice(start, stop, step))


def position(index: int, length: int) -> int:
    """An index counted from the start. It bails out of one that is out of range."""
    index = index + length if index < 0 else int(index)
    require(0 <= index < length)
    return index


def _bound(index: int | None, default: int, length: int, lowest: int) -> int:
    if index is None:
        return default
    index = operator.index(index)
    return max(index + length, lowest) if index < 0 else min(index, length + lowest)


def bounds(part: Slice, length: int) -> tuple[int, int, int]:
    """As `slice.indices`."""
    step = 1 if part.step is None else operator.index(part.step)
    if step > 0:
        return _bound(part.start, 0, length, 0), _bound(part.stop, length, length, 0), step
    return _bound(part.start, length - 1, length, -1), _bound(part.stop, -1, length, -1), step


# Tuples.


@static
def _part(items: tuple[Value, ...], index: Any) -> Value:
    try:
        return items[slice(*index) if type(index) is tuple else index]
    except (IndexError, TypeError, ValueError):
        raise Bailout from None


implements(len, tuple)(static(len))
implements(operator.add, tuple, tuple)(static(operator.add))
implements(tuple, tuple)(static(tuple))
implements(tuple, Display)(lambda items, /: items.items)


def tuple_item(items: tuple[Any, ...], index: int) -> Any:
    if is_known(index):
        return _part(items, index)
    index = position(index, len(items))
    for number in numbers(len(items)):
        if index == number:
            return items[number]
    return bail()


@implements(operator.getitem, tuple, Slice)
def _tuple_slice(items: tuple[Any, ...], part: Slice) -> Any:
    return _part(items, known((part.start, part.stop, part.step), "a tuple's slice"))


@implements(tuple, object, last=True)
def _to_tuple(iterable: Iterable[Any], /) -> tuple[Any, ...]:
    items: tuple[Any, ...] = ()
    for item in iterable:
        require(len(items) < MAX_TUPLE)
        items += (item,)
    return items


@implements(Syntax.UNPACK, tuple, int)
def _unpack_tuple(items: tuple[Any, ...], before: int, after: int | None = None) -> Any:
    if after is None:
        require(len(items) == before)
        return items
    rest = len(items) - after
    require(before <= rest)
    return items[:before] + (list(items[before:rest]),) + items[rest:]  # noqa: RUF005


@implements(Syntax.UNPACK, object, int)
def _unpack(iterable: Any, before: int, after: int | None = None) -> Any:
    if form(iterable) is Display:
        return _unpack_tuple(iterable.items, before, after)
    items: tuple[Any, ...] = ()
    if form(iterable) is not List and after is None:  # the items' types may differ
        iterator = iter(iterable)
        for _ in numbers(before):
            items += (next(iterator),)
        for _ in iterator:
            bail()
        return items
    listed = iterable if form(iterable) is List else list(iterable)
    require(len(listed) == before if after is None else len(listed) >= before + after)
    for number in numbers(before):
        items += (listed[number],)
    if after is not None:
        items += (listed[before : len(listed) - after],)
        for number in numbers(after):
            items += (listed[number - after],)
    return items


# Lists.

implements(Syntax.LIST, tuple)(lambda items: boxed(Display(False, items)))
implements(len, Display)(lambda items, /: len(items.items))
implements(len, List)(lambda items, /: items.length)
implements(operator.getitem, Display, int)(lambda items, index: items.items[index])
implements(operator.add, AnyList, AnyList)(lambda a, b: [*a, *b])
implements(operator.mul, AnyList, int)(lambda a, count: [x for _ in range(count) for x in a])
implements(operator.getitem, list, Slice)(lambda constant, part: [*tuple(constant)[part]])


@implements(list)
def _to_list(iterable: Iterable[Any] = (), /) -> list[Any]:
    return [*iterable]


@implements(Syntax.LIST_ITEMS)
def _add_items(items: Any, more: Any) -> Any:
    """A display stays one, with items of any types, while its length is known."""
    if form(items) is Display and form(more) in (tuple, Display):
        assign(items, Display(False, items.items + tuple(more)))
    else:
        items.extend(more)
    return items


implements(Syntax.LIST_ITEM)(lambda items, item: _add_items(items, (item,)))


@implements(list.append, List | Display)
def _append(items: Any, item: Any, /) -> None:
    if items.stored if form(items) is Display else items.capacity is None:
        refuse("it changes a list that it was given, or has put in a record or another list")
    if form(items) is Display:
        earlier = items.items
        assign(items, List(shape_of(item), unknown(0), unknown(0), unknown(0)))
        items.extend(earlier)
    require(has_shape(item, items.item))
    address, length, capacity, size = (
        items.address,
        items.length,
        items.capacity,
        bytes_in(items.item),
    )
    if length == capacity:
        capacity = 2 * capacity + 8
        address = allocate(capacity * size)
        copy(address, items.address, length * size)
    write(address + length * size, item)
    assign(items, List(items.item, address, length + 1, capacity))


@implements(list.extend, List | Display)
def _extend(items: Any, more: Iterable[Any], /) -> None:
    for item in more[:] if form(more) is List else more:  # type: ignore[index]
        items.append(item)


@implements(operator.iadd, AnyList)
def _extend_in_place(items: list[Any], more: Iterable[Any]) -> list[Any]:
    items.extend(more)
    return items


@implements(operator.getitem, List, int)
def _list_item(items: List, index: int) -> Any:
    return read(items.item, items.address + position(index, items.length) * bytes_in(items.item))


@implements(operator.getitem, List | Display, Slice)
def _list_slice(items: Any, part: Slice) -> Any:
    if form(items) is Display and is_known((part.start, part.stop, part.step)):
        return list(items.items[part.start : part.stop : part.step])
    start, stop, step = bounds(part, len(items))
    if form(items) is Display or part.step is not None:
        return [items[index] for index in range(start, stop, step)]
    # No item is ever replaced, so the two can share memory until this one grows.
    length = max(stop - start, 0)
    return boxed(List(items.item, items.address + start * bytes_in(items.item), length, length))


@implements(iter, List)
def _each_in_list(items: List, /) -> Iterator[Any]:
    index = 0
    while index < items.length:
        yield read(items.item, items.address + index * bytes_in(items.item))
        index += 1


@implements(iter, Display)
def _each_in_display(items: Display, /) -> Iterator[Any]:
    require(form(items) is Display)
    for item in items.items:
        yield item
        require(form(items) is Display)  # it has not been appended to


# What tuples and lists share.


def _same(a: Any, b: Any) -> bool:
    if type(a) is float and type(b) is float:
        require(a == a and b == b)  # in a container, a NaN may equal itself, and it upsets sorting
    return operator.eq(a, b)


def _comparison(test: Any) -> Any:
    def compare(a: Sequence[Any], b: Sequence[Any]) -> bool:
        for x, y in zip(a, b, strict=False):
            if not _same(x, y):
                return test(x, y)
        return test(len(a), len(b))

    return compare


for _test in operator.eq, operator.lt, operator.le, operator.gt, operator.ge:
    implements(_test, tuple, tuple)(_comparison(_test))
    implements(_test, AnyList, AnyList)(_comparison(_test))


@implements(operator.contains, List | Display)
def contains(items: Iterable[Any], wanted: Any) -> bool:
    return any(_same(wanted, item) for item in items)


@implements(tuple.count, tuple)
@implements(list.count, AnyList)
def _count(items: Sequence[Any], wanted: Any, /) -> int:
    return sum(_same(wanted, item) for item in items)


@implements(tuple.index, tuple)
@implements(list.index, AnyList)
def _index(items: Sequence[Any], wanted: Any, /) -> int:
    return next(index for index, item in enumerate(items) if _same(wanted, item))


@implements(reversed, tuple | str | List | Display)
def _reversed(items: Sequence[Any], /) -> Iterator[Any]:
    return iter(items[::-1])


# Ranges.


@implements(range, int)
def _range(*given: int) -> Range:
    start, stop, step = (0, given[0], 1) if len(given) == 1 else given if given[2:] else (*given, 1)
    require(operator.index(step) != 0)
    return Range(int(start), operator.index(stop), int(step))


@implements(reversed, Range)
def _reversed_range(span: Range, /) -> Iterator[int]:
    return (span.start + index * span.step for index in range(len(span) - 1, -1, -1))  # type: ignore[arg-type]


@implements(len, Range)
def _range_length(span: Range, /) -> int:
    return max(-operator.floordiv(operator.sub(span.start, span.stop), span.step), 0)


@implements(operator.contains, Range, int)
def _in_range(span: Range, number: int) -> bool:
    steps, rest = divmod(operator.sub(number, span.start), span.step)
    return rest == 0 and 0 <= steps < len(span)  # type: ignore[arg-type]


@implements(iter, Range)
def _each_in_range(span: Range, /) -> Iterator[int]:
    number = span.start
    while number < span.stop if span.step > 0 else number > span.stop:
        spend(1)
        yield number
        number = operator.add(number, span.step)
