"""The built-ins that make or consume iterators."""

import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mrframe.compiler.intrinsics import bail, bytes_in, form, known, require, write
from mrframe.compiler.paths import CallFrame
from mrframe.compiler.table import implements
from mrframe.compiler.translator import TupleIterator
from mrframe.compiler.values import List

_NOTHING: Any = object()  # in place of an argument
_END: Any = object()
_COMPENSATES = sys.version_info >= (3, 12)

implements(iter, CallFrame | TupleIterator)(lambda iterator, /: iterator)


@implements(next, CallFrame | TupleIterator)
def _next(iterator: Iterator[Any], default: Any = _NOTHING, /) -> Any:
    for item in iterator:
        return item
    return bail() if default is _NOTHING else default


@implements(enumerate, object)
def _enumerate(iterable: Iterable[Any], start: int = 0) -> Iterator[tuple[int, Any]]:
    return _numbered(iter(iterable), operator.index(start))


def _numbered(iterator: Iterator[Any], number: int) -> Iterator[tuple[int, Any]]:
    for item in iterator:
        yield number, item
        number = operator.add(number, 1)


@implements(zip, object)
def _zip(*iterables: Iterable[Any], strict: bool = False) -> Iterator[tuple[Any, ...]]:
    iterators: tuple[Iterator[Any], ...] = ()
    for iterable in iterables:
        iterators += (iter(iterable),)
    return _zipped(iterators, strict)


def _zipped(iterators: tuple[Iterator[Any], ...], strict: bool) -> Iterator[tuple[Any, ...]]:
    while True:
        items: tuple[Any, ...] = ()
        for iterator in iterators:
            if (item := next(iterator, _END)) is _END:
                for other in iterators[1:] if strict else ():
                    require(not items and next(other, _END) is _END)
                return
            items += (item,)
        yield items


@implements(map, object, object)
def _map(function: Callable[..., Any], /, *iterables: Iterable[Any]) -> Iterator[Any]:
    if len(iterables) == 1:
        return (function(item) for item in iterables[0])
    return (function(*items) for items in _zip(*iterables))


@implements(filter, object, object)
def _filter(test: Callable[[Any], Any] | None, iterable: Iterable[Any], /) -> Iterator[Any]:
    return (item for item in iterable if (item if test is None else test(item)))


@implements(any, object)
def _any(iterable: Iterable[Any], /) -> bool:
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


implements(all, object)(lambda iterable, /: not any(not item for item in iterable))


@implements(sum, object)
def _sum(iterable: Iterable[Any], /, start: Any = 0) -> Any:
    """Since Python 3.12, the rounding errors of adding floats are summed too (Neumaier, 1974)."""
    require(type(start) is not str)
    total, error = start, 0.0
    for item in iterable:
        after = operator.add(total, item)
        if _COMPENSATES:
            require(type(start) is not bool)
            if type(total) is float and type(item) is float:
                larger, smaller = (total, item) if abs(total) >= abs(item) else (item, total)
                error += (larger - after) + smaller
        total = after
    if _COMPENSATES and type(total) is float and error != 0 and math.isfinite(error):
        return total + error
    return total


def _extreme(beats: Callable[[Any, Any], bool]) -> Any:
    def find(*values: Any, key: Any = None, default: Any = _NOTHING) -> Any:
        require(len(values) == 1 or default is _NOTHING)
        if len(values) == 2 and key is None:
            return values[1] if beats(values[1], values[0]) else values[0]
        items = iter(values[0] if len(values) == 1 else values)
        if (best := next(items, _END)) is _END:
            return bail() if default is _NOTHING else default
        record = best if key is None else key(best)
        for item in items:
            if beats(score := item if key is None else key(item), record):
                best, record = item, score
        return best

    return find


implements(min, object)(_extreme(operator.lt))
implements(max, object)(_extreme(operator.gt))


def _precedes(a: tuple[Any, int], b: tuple[Any, int]) -> bool:
    if type(a[0]) is float:
        require(a[0] == a[0] and b[0] == b[0])  # where a NaN ends up depends on the algorithm
    return a[0] < b[0] or (a[1] < b[1] and not b[0] < a[0])


@implements(sorted, object)
def _sorted(iterable: Iterable[Any], /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    """Shell's sort, of each item's key and position, so that it is stable."""
    require(isinstance(reverse, int))
    items, sign = list(iterable), -1 if known(reverse, "reverse") else 1
    ranks: Any = [(item if key is None else key(item), sign * i) for i, item in enumerate(items)]
    if form(ranks) is not List:
        return []
    gap, size = len(ranks), bytes_in(ranks.item)
    while gap > 1:
        gap = gap // 3 + 1 if gap > 2 else 1
        for i in range(gap, len(ranks)):
            rank = ranks[i]
            while i >= gap and _precedes(rank, ranks[i - gap]):
                write(ranks.address + i * size, ranks[i - gap])
                i -= gap
            write(ranks.address + i * size, rank)
    return [items[sign * i] for _, i in (ranks if sign > 0 else reversed(ranks))]
