"""The operators on text. Positions and lengths count code points, as Python's do."""

import operator
from collections.abc import Iterator
from typing import Any

from mrframe.compiler.bytecode import Syntax
from mrframe.compiler.emitter import BLOCK
from mrframe.compiler.intrinsics import (
    R,
    allocate,
    byte,
    bytes_differing,
    bytes_within,
    copy,
    llvm,
    lowest_bit,
    require,
    size_of,
    spend,
    start_of,
    text_at,
)
from mrframe.compiler.library.characters import code_at, first_bits, put_code, wide_bits
from mrframe.compiler.library.sequences import Slice, bounds, position
from mrframe.compiler.table import implements

ABSENT = -1  # the address of what a search does not find


def end_of(text: str) -> int:
    return start_of(text) + size_of(text)


def between(start: int, stop: int) -> str:
    return text_at(start, stop - start)


@implements(str.isascii, str)
def is_ascii(text: str, /) -> bool:
    address, size = start_of(text), size_of(text)
    if size > BLOCK:
        # The last long one is remembered, or a loop over its positions would be quadratic.
        if R.ascii_start <= address and address + size <= R.ascii_stop:
            return True
        while size > 0:
            if wide_bits(address) & first_bits(size):
                spend(size_of(text))  # it may be quadratic, where CPython is not
                return False
            address, size = address + BLOCK, size - BLOCK
        R.ascii_start, R.ascii_stop = start_of(text), end_of(text)
        return True
    return wide_bits(address) & first_bits(size) == 0


def _starts(address: int, size: int) -> int:
    """A bit for each of a block's first bytes that starts a character."""
    return first_bits(size) & (bytes_within(address, 0x80, 0x3F) ^ -1)


@implements(len, str)
def _length(text: str, /) -> int:
    address, size, count = start_of(text), size_of(text), 0
    if is_ascii(text):
        return size
    while size > 0:
        count += llvm("ctpop", _starts(address, size))
        address, size = address + BLOCK, size - BLOCK
    return count


def _address(text: str, index: int) -> int:
    """Where that character starts."""
    address, size = start_of(text), size_of(text)
    while size > 0:
        starts = _starts(address, size)
        if index < llvm("ctpop", starts):
            while index:
                starts, index = starts & starts - 1, index - 1
            return address + lowest_bit(starts)
        address, size, index = address + BLOCK, size - BLOCK, index - llvm("ctpop", starts)
    return end_of(text)


def _characters(text: str, length: int, start: int, stop: int) -> str:
    if length == size_of(text):
        return text_at(start_of(text) + start, stop - start)
    return between(_address(text, start), _address(text, stop))


@implements(operator.getitem, str, int)
def _character(text: str, index: int) -> str:
    index = position(index, length := len(text))
    return _characters(text, length, index, index + 1)


@implements(operator.getitem, str, Slice)
def _slice(text: str, part: Slice) -> str:
    if part.step is not None:
        return "".join([text[i] for i in range(*bounds(part, len(text)))])
    start, stop, _ = bounds(part, length := len(text))
    return _characters(text, length, start, max(start, stop))


@implements(iter, str)
def _each_character(text: str, /) -> Iterator[str]:
    address = start_of(text)
    while address < end_of(text):
        size = code_at(address)[1]
        yield text_at(address, size)
        address += size


@implements(ord, str)
def _code_point(text: str, /) -> int:
    require(size_of(text) > 0)
    code, size = code_at(start_of(text))
    require(size == size_of(text))
    return code


@implements(chr, int)
def _from_code_point(code: int, /) -> str:
    require(0 <= code < 0xD800 or 0xE000 <= code < 0x110000)
    address = allocate(4)
    return text_at(address, put_code(address, int(code)))


def _common_prefix(a: int, b: int, size: int) -> int:
    """How many bytes agree at two addresses: `size` or more, if all of those do."""
    done = 0
    while True:
        same = lowest_bit(bytes_differing(a + done, b + done) | 1 << BLOCK)
        done += same
        if same < BLOCK or done >= size:
            return done


def is_at(address: int, text: str) -> bool:
    return _common_prefix(address, start_of(text), size_of(text)) >= size_of(text)


@implements(operator.eq, str, str)
def _equal(a: str, b: str) -> bool:
    return size_of(a) == size_of(b) and is_at(start_of(a), b)


def _comparison(test: Any) -> Any:
    def compare(a: str, b: str) -> bool:
        """UTF-8 sorts as its code points do."""
        size = min(size_of(a), size_of(b))
        same = _common_prefix(start_of(a), start_of(b), size)
        if same >= size:
            return test(size_of(a), size_of(b))
        return test(byte(start_of(a) + same), byte(start_of(b) + same))

    return compare


for _test in operator.lt, operator.le, operator.gt, operator.ge:
    implements(_test, str, str)(_comparison(_test))


def search(part: str, start: int, stop: int) -> int:
    """The address at which a text first lies within those bounds."""
    last = stop - size_of(part)
    if size_of(part) == 0:
        return start
    while start <= last:
        candidates = bytes_within(start, byte(start_of(part)), 0)
        if size_of(part) > 1:
            candidates &= bytes_within(start + size_of(part) - 1, byte(end_of(part) - 1), 0)
        while candidates:
            address = start + lowest_bit(candidates)
            if address > last:
                return ABSENT
            if size_of(part) <= 2 or is_at(address, part):
                return address
            candidates &= candidates - 1
        start += BLOCK
    return ABSENT


def search_back(part: str, start: int, stop: int) -> int:
    address = stop - size_of(part)
    while address >= start:
        if is_at(address, part):
            return address
        address -= 1
    return ABSENT


@implements(operator.contains, str, str)
def _contains(text: str, part: str) -> bool:
    return search(part, start_of(text), end_of(text)) != ABSENT


def emit(text: str) -> None:
    """Append to the text that is being built at the arena's end."""
    copy(allocate(size_of(text)), start_of(text), size_of(text))


@implements(Syntax.TEXT, tuple)
def concatenated(parts: tuple[str, ...]) -> str:
    start = R.top
    for part in parts:
        emit(part)
    return between(start, R.top)


implements(operator.add, str, str)(lambda a, b: concatenated((a, b)))
implements(operator.mul, int, str)(lambda count, text: text * count)


@implements(operator.mul, str, int)
def _repeated(text: str, count: int) -> str:
    start, count = R.top, int(count)
    while count > 0 and text:
        emit(text)
        count -= 1
    return between(start, R.top)
