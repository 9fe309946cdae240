"""The methods of `str`."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from mrframe.compiler.emitter import BLOCK
from mrframe.compiler.intrinsics import (
    R,
    allocate,
    copy_shifted,
    form,
    known,
    require,
    size_of,
    start_of,
    text_at,
    write,
)
from mrframe.compiler.library.characters import (
    character_map,
    character_start,
    class_of,
    code_at,
    has_any,
    is_member,
    mapped,
    runs,
    texts_from,
)
from mrframe.compiler.library.text import (
    ABSENT,
    between,
    emit,
    end_of,
    is_at,
    search,
    search_back,
)
from mrframe.compiler.table import implements, intrinsic, static
from mrframe.compiler.values import WORD, List

_TESTS = str.isalnum, str.isalpha, str.isdecimal, str.isdigit, str.isnumeric, str.isspace


def _is_not_space(character: str) -> bool:
    return not character.isspace()


def _push(start: int, stop: int) -> None:
    """Add a text to the list that is being built at the arena's end."""
    write(allocate(2 * WORD), between(start, stop))


# Splitting and joining.


@implements(str.split, str)
def _split(text: str, /, sep: str | None = None, maxsplit: int = -1) -> list[str]:
    maxsplit = operator.index(maxsplit)
    if sep is None:
        words = runs(text, class_of(_is_not_space))
        if 0 <= maxsplit < len(words):
            return [*words[:maxsplit], between(start_of(words[maxsplit]), end_of(text))]
        return words
    require(type(sep) is str and sep != "")
    first, start = R.top, start_of(text)
    while maxsplit != 0 and (found := search(sep, start, end_of(text))) != ABSENT:
        _push(start, found)
        start, maxsplit = found + size_of(sep), maxsplit - 1
    _push(start, end_of(text))
    return texts_from(first)


@implements(str.rsplit, str)
def _split_from_right(text: str, /, sep: str | None = None, maxsplit: int = -1) -> list[str]:
    maxsplit = operator.index(maxsplit)
    if sep is None:
        words = text.split()
        if 0 <= maxsplit < len(words):
            rest = len(words) - maxsplit
            return [between(start_of(text), end_of(words[rest - 1])), *words[rest:]]
        return words
    require(type(sep) is str and sep != "")
    first, stop = R.top, end_of(text)
    while maxsplit != 0 and (found := search_back(sep, start_of(text), stop)) != ABSENT:
        _push(found + size_of(sep), stop)
        stop, maxsplit = found, maxsplit - 1
    _push(start_of(text), stop)
    return texts_from(first)[::-1]


def _partition(find: Callable[[str, int, int], int]) -> Any:
    def partition(text: str, sep: str, /) -> tuple[str, str, str]:
        require(sep != "")
        found = find(sep, start_of(text), end_of(text))
        if found == ABSENT:
            return (text, "", "") if find is search else ("", "", text)
        return between(start_of(text), found), sep, between(found + size_of(sep), end_of(text))

    return partition


implements(str.partition, str, str)(_partition(search))
implements(str.rpartition, str, str)(_partition(search_back))


@implements(str.join, str)
def _joined(separator: str, parts: Iterable[str], /) -> str:
    if type(parts) is not tuple and form(parts) is not List:
        parts = list(parts)  # a generator may use the arena too
    start, first = R.top, True
    for part in parts:
        require(type(part) is str)
        if not first:
            emit(separator)
        emit(part)
        first = False
    return between(start, R.top)


@implements(str.replace, str, str, str)
def _replaced(text: str, old: str, new: str, count: int = -1, /) -> str:
    return new.join(text.split(old, count)) if old in text else text


# Searching.


def _finding(find: Callable[[str, int, int], int], needed: bool) -> Any:
    def index(text: str, part: str, start: int | None = None, stop: int | None = None, /) -> int:
        within = text if start is None and stop is None else text[start:stop]
        require(part != "")
        found = find(part, start_of(within), end_of(within))
        require(found != ABSENT or not needed)
        return -1 if found == ABSENT else len(between(start_of(text), found))

    return index


implements(str.find, str, str)(_finding(search, False))
implements(str.index, str, str)(_finding(search, True))
implements(str.rfind, str, str)(_finding(search_back, False))
implements(str.rindex, str, str)(_finding(search_back, True))
implements(str.count, str, str)(lambda text, part, /: len(text.split(part)) - 1)


@implements(str.startswith, str, str)
def _starts_with(text: str, part: str, /) -> bool:
    return size_of(text) >= size_of(part) and is_at(start_of(text), part)


@implements(str.endswith, str, str)
def _ends_with(text: str, part: str, /) -> bool:
    return size_of(text) >= size_of(part) and is_at(end_of(text) - size_of(part), part)


implements(str.startswith, str, tuple)(
    lambda text, parts, /: any(type(p) is not tuple and text.startswith(p) for p in parts)
)
implements(str.endswith, str, tuple)(
    lambda text, parts, /: any(type(p) is not tuple and text.endswith(p) for p in parts)
)


# Trimming and padding.


@implements(str.removeprefix, str, str)
def _without_prefix(text: str, part: str, /) -> str:
    return between(start_of(text) + size_of(part), end_of(text)) if text.startswith(part) else text


@implements(str.removesuffix, str, str)
def _without_suffix(text: str, part: str, /) -> str:
    return between(start_of(text), end_of(text) - size_of(part)) if text.endswith(part) else text


def _stripped(characters: str | None) -> Any:
    if characters is None:
        return class_of(str.isspace)
    require(type(characters) is str)
    return class_of(operator.contains, known(characters, "what it strips"))


@implements(str.lstrip, str)
def _strip_left(text: str, characters: str | None = None, /) -> str:
    start = start_of(text)
    while start < end_of(text):
        code, size = code_at(start)
        if not is_member(_stripped(characters), code):
            break
        start += size
    require(characters is None or type(characters) is str)
    return between(start, end_of(text))


@implements(str.rstrip, str)
def _strip_right(text: str, characters: str | None = None, /) -> str:
    stop, members = end_of(text), _stripped(characters)
    while stop > start_of(text):
        last = character_start(stop - 1)
        if not is_member(members, code_at(last)[0]):
            break
        stop = last
    return between(start_of(text), stop)


@implements(str.strip, str)
def _strip(text: str, characters: str | None = None, /) -> str:
    return text.lstrip(characters).rstrip(characters)


def padding(text: str, width: int, fill: str) -> str:
    require(type(fill) is str and len(fill) == 1 and width > -(1 << 62))
    return fill * (width - len(text))


implements(str.ljust, str, int)(lambda text, n, fill=" ", /: text + padding(text, n, fill))
implements(str.rjust, str, int)(lambda text, n, fill=" ", /: padding(text, n, fill) + text)


@implements(str.zfill, str, int)
def _zero_filled(text: str, width: int, /) -> str:
    signs = int(text.startswith(("+", "-")))
    return f"{text[:signs]}{padding(text, width, '0')}{text[signs:]}"


# Case and classes of characters.

_map_of = static(character_map)
_translation = intrinsic(lambda t, table: t.once(_translation_map, table))


def _translation_map(table: dict[int, Any]) -> Any:
    return character_map.__wrapped__(lambda character: character.translate(table))


def _recased(change: Callable[[str], str], first: str, shift: int) -> Any:
    def recase(text: str, /) -> str:
        if not text.isascii():
            return mapped(text, _map_of(change))
        start, done = allocate(size_of(text)), 0
        while done < size_of(text):
            copy_shifted(start + done, start_of(text) + done, ord(first), 25, shift)
            done += BLOCK
        return text_at(start, size_of(text))

    return recase


implements(str.lower, str)(_recased(str.lower, "A", 32))
implements(str.casefold, str)(_recased(str.casefold, "A", 32))
implements(str.upper, str)(_recased(str.upper, "a", -32))
implements(str.translate, str, dict)(lambda text, table, /: mapped(text, _translation(table)))


@implements(str.capitalize, str)
def _capitalized(text: str, /) -> str:
    return mapped(text[:1], _map_of(str.title)) + text[1:].lower()


@implements(str.title, str)
def _titled(text: str, /) -> str:
    require(text.isascii())
    pieces, start = [""], start_of(text)
    for word in runs(text, class_of(str.isalpha)):
        pieces.append(between(start, start_of(word)) + word.capitalize())
        start = end_of(word)
    return "".join(pieces) + between(start, end_of(text))


def _of_all(test: Callable[[str], bool]) -> Any:
    return lambda text, /: text != "" and not has_any(text, class_of(test), False)


def _spoils(test: Callable[[str], bool], example: str, character: str) -> bool:
    return not test(example + character)


def _of_cased(test: Callable[[str], bool], example: str) -> Any:
    def check(text: str, /) -> bool:
        return has_any(text, class_of(test)) and not has_any(text, class_of(_spoils, test, example))

    return check


for _test in _TESTS:
    implements(_test, str)(_of_all(_test))
implements(str.islower, str)(_of_cased(str.islower, "a"))
implements(str.isupper, str)(_of_cased(str.isupper, "A"))
