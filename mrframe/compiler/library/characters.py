"""Code points in UTF-8, and tables of their properties, which are filled in by asking CPython."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.compiler.emitter import BLOCK
from mrframe.compiler.intrinsics import (
    R,
    allocate,
    boxed,
    byte,
    bytes_within,
    load,
    lowest_bit,
    put_byte,
    require,
    size_of,
    start_of,
    table_address,
    text_at,
    word,
    write,
)
from mrframe.compiler.table import static
from mrframe.compiler.values import WORD, List

TABLED = 0x20000  # code points, up to the emoji; a later one bails out
DELETED, UNMAPPED = -1, -2


@dataclass(frozen=True, eq=False)
class CharacterClass:
    """A set of characters: a flag for each, and its ASCII members as (first, how many more)."""

    flags: NDArray[np.bool_]
    ranges: tuple[tuple[int, int], ...]


@lru_cache(maxsize=64)
def character_class(test: Callable[..., Any], *arguments: Any) -> CharacterClass:
    """The characters `c` for which `test(*arguments, c)` is true."""
    flags = np.array([bool(test(*arguments, chr(code))) for code in range(TABLED)])
    edges = np.flatnonzero(np.diff(flags[:128], prepend=False, append=False)).tolist()
    spans = zip(edges[::2], edges[1::2], strict=True)
    return CharacterClass(flags, tuple((start, stop - start - 1) for start, stop in spans))


@lru_cache(maxsize=16)
def character_map(change: Callable[[str], str]) -> NDArray[np.int32]:
    """What each character becomes, if that is one character or none, whatever is around it."""
    codes = np.full(TABLED, UNMAPPED, np.int32)
    for code, new in enumerate(map(change, map(chr, range(TABLED)))):
        if len(new) <= 1 and not "\ud800" <= new <= "\udfff":
            codes[code] = ord(new) if new else DELETED
    codes[ord("Σ")] = UNMAPPED  # it has two lower cases
    return codes


class_of = static(character_class)


def first_bits(count: int) -> int:
    """A bit for each of a block's first bytes."""
    return (1 << (count if count < BLOCK else BLOCK)) - 1


def wide_bits(address: int) -> int:
    """A bit for each byte of a block that is not ASCII."""
    return bytes_within(address, 0x80, 0x7F)


def code_at(address: int) -> tuple[int, int]:
    """The code point that starts here, and its size."""
    code = byte(address)
    if code < 0x80:
        return code, 1
    size = 2 + (code >= 0xE0) + (code >= 0xF0)
    code &= 0x7F >> size
    code = code << 18 | (byte(address + 1) & 0x3F) << 12 | (byte(address + 2) & 0x3F) << 6
    return (code | byte(address + 3) & 0x3F) >> 6 * (4 - size), size


def put_code(address: int, code: int) -> int:
    """Write a code point, and return its size."""
    if code < 0x80:
        put_byte(address, code)
        return 1
    size = 2 + (code >= 0x800) + (code >= 0x10000)
    place = size - 1
    while place:
        put_byte(address + place, 0x80 | code & 0x3F)
        place, code = place - 1, code >> 6
    put_byte(address, 0xFF00 >> size | code)
    return size


def character_start(address: int) -> int:
    """Where the character starts that this byte is part of."""
    while byte(address) & 0xC0 == 0x80:
        address -= 1
    return address


def is_member(members: CharacterClass, code: int) -> bool:
    require(code < TABLED)
    return load(np.bool_, table_address(members.flags) + code)


def member_bits(members: CharacterClass, address: int, size: int) -> int:
    """A bit for each of a block's first `size` bytes that is part of a member."""
    bits, inside = 0, first_bits(size)
    for low, span in members.ranges:
        bits |= bytes_within(address, low, span)
    wide = wide_bits(address) & inside
    while wide:
        place = lowest_bit(wide)
        bits |= is_member(members, code_at(character_start(address + place))[0]) << place
        wide &= wide - 1
    return bits & inside


def has_any(text: str, members: CharacterClass, inside: bool = True) -> bool:
    """Whether any character is inside the class, or else outside it."""
    address, size = start_of(text), size_of(text)
    while size > 0:
        if member_bits(members, address, size) != (0 if inside else first_bits(size)):
            return True
        address, size = address + BLOCK, size - BLOCK
    return False


def runs(text: str, members: CharacterClass) -> list[str]:
    """The longest runs of members. It loops over their ends, which are found a block at a time."""
    address, size = start_of(text), size_of(text)
    first = out = allocate(WORD * (size + 2))
    carry = 0
    while size >= 0:
        bits = member_bits(members, address, size)
        edges, carry = (bits ^ (bits << 1 | carry)) & first_bits(BLOCK), bits >> BLOCK - 1
        while edges:
            write(out, address + lowest_bit(edges))
            out, edges = out + WORD, edges & edges - 1
        address, size = address + BLOCK, size - BLOCK
    R.top, run = out, first
    while run < out:
        write(run + WORD, word(run + WORD) - word(run))
        run += 2 * WORD
    return texts_from(first)


def texts_from(first: int) -> list[str]:
    """The list of the texts that have been written to the arena since it ended there."""
    count = (R.top - first) // (2 * WORD)
    return boxed(List(str, first, count, count))


def mapped(text: str, codes: NDArray[np.int32]) -> str:
    address, stop = start_of(text), start_of(text) + size_of(text)
    first = out = allocate(4 * size_of(text))
    while address < stop:
        code, size = code_at(address)
        require(code < TABLED)
        code, address = load(np.int32, table_address(codes) + 4 * code), address + size
        require(code != UNMAPPED)
        if code != DELETED:
            out += put_code(out, code)
    R.top = out
    return text_at(first, out - first)
