"""The `re` module, for constant patterns.

RE2 matches a whole batch at once, so compiled code cannot call it. The code writes down its
question, goes on as if nothing had matched, and bails out at the record's end. The caller has the
questions answered and runs it again. See `tapes`.
"""

import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mrframe.compiler import patterns
from mrframe.compiler.intrinsics import (
    R,
    allocate,
    byte,
    known,
    numbers,
    out_of_room,
    read,
    register_name,
    require,
    size_of,
    start_of,
    table_address,
    text_at,
    word,
    write,
)
from mrframe.compiler.library.characters import (
    TABLED,
    UNMAPPED,
    character_class,
    mapped,
    runs,
)
from mrframe.compiler.library.dicts import make_dict
from mrframe.compiler.library.text import between, concatenated, end_of
from mrframe.compiler.table import implements, intrinsic, static
from mrframe.compiler.tapes import ALL, HEADER, MARK, QUESTION_BYTES, Query
from mrframe.compiler.translator import Translator
from mrframe.compiler.values import WORD, Bailout, NotCompilable, Scalar, Struct, Value

GUESSING_FUEL = 1 << 14  # a loop may never end if nothing matches
_ZERO = np.zeros(1, np.int64)
_GROUP_REFERENCE = re.compile(r"\\([1-9])(?!\d)")


@dataclass(frozen=True)
class Match(Struct):
    """A `re.Match`: a text, and the number of the answer that has its spans."""

    kind, fixed = re.Match, 1
    query: Query
    text: str
    places: int
    answer: int


@intrinsic
def _query(t: Translator, pattern: re.Pattern[str], method: str) -> Query:
    query = Query(pattern, method, t.position)
    query.check()
    return query


@intrinsic
def _tape(t: Translator, query: Query, part: str | int) -> Scalar:
    """The address of one of the arrays of the query's tape."""
    name = register_name("tape", t.need(query), part)
    return t.emitter.scalar(int, f"load i64, ptr {t.emitter.register(name)}")


_translation = static(lambda query: patterns.translated(query.pattern))


_stand_ins = static(lambda query: patterns.stand_ins(query.pattern, TABLED, UNMAPPED))


def _places(text: str) -> int:
    """For text that is not ASCII, where each character's offset is listed. Or else 0."""
    if text.isascii():
        return 0
    first = R.top
    for character in text:
        write(allocate(WORD), start_of(character) - start_of(text))
    write(allocate(WORD), size_of(text))
    return first


def _part(text: str, places: int, start: int, stop: int) -> str:
    """It has no branch, so that a group which is never used leaves no trace."""
    listed, table = int(places != 0), places + table_address(_ZERO) * (places == 0)
    first = start * (1 - listed) + word(table + WORD * start * listed)
    last = stop * (1 - listed) + word(table + WORD * stop * listed)
    return text_at(start_of(text) + first, last - first)


def _answer(query: Query, text: str, places: int) -> int:
    """The number of the answer for this text, or -1 if there is none yet."""
    require(not (_translation(query).has_dollar and text.endswith("\n")))
    text = mapped(text, _stand_ins(query)) if places else text
    tape = _tape(query, "header")
    question, room, answer, last, misses = read(HEADER, tape)
    if question == room:
        out_of_room()
    write(question, (R.row, text))
    while answer < last and word(answer) < R.row:
        answer += QUESTION_BYTES
    found = answer < last and read((int, str), answer) == (R.row, text)
    following = answer + QUESTION_BYTES * found
    write(tape, (question + QUESTION_BYTES, room, following, last, misses + (not found)))
    if found:
        return (answer - _tape(query, "answered")) // QUESTION_BYTES
    R.guessed, R.fuel = 1, min(R.fuel, GUESSING_FUEL)
    return -1


def _matching(method: str) -> Any:
    def match(pattern: re.Pattern[str], string: str) -> Match | None:
        answer = _answer(query := _query(pattern, method), string, places := _places(string))
        matched = answer >= 0 and byte(_tape(query, "matched") + answer)
        return Match(query, string, places, answer) if matched else None

    return match


# A match's groups.


@dataclass(frozen=True)
class GroupRead:
    """The LLVM value with which a group's span is read. RE2 is asked only for those in use."""

    query: Query
    group: int
    operand: str


@intrinsic
def _noted(t: Translator, query: Query, group: int, address: Scalar) -> Scalar:
    t.need(GroupRead(query, group, address.operands[0]))
    return address


@static
def _group_number(match: Match, group: Value) -> int:
    number = match.query.pattern.groupindex.get(group, group)
    if not (isinstance(number, int) and 0 <= number <= match.query.pattern.groups):
        raise Bailout
    _refuse_repeated(match.query.pattern, number)
    return int(number)


def _refuse_repeated(pattern: re.Pattern[str], *groups: int) -> None:
    if repeated := patterns.translated(pattern).repeated.intersection(groups):
        raise NotCompilable(f"it reads group {min(repeated)} of {pattern.pattern!r}, which repeats")


_group_count = static(lambda pattern: pattern.groups)
_names = static(lambda match: tuple(match.query.pattern.groupindex))


@implements(re.Match.span, Match)
def _span(match: Match, group: int | str = 0, /) -> tuple[int, int]:
    group = _group_number(match, known(group, "the group that it asks for"))
    address = _noted(match.query, group, _tape(match.query, group)) + 2 * WORD * match.answer
    return word(address), word(address) + word(address + WORD)


implements(re.Match.start, Match)(lambda match, group=0, /: match.span(group)[0])
implements(re.Match.end, Match)(lambda match, group=0, /: match.span(group)[1])


@implements(operator.getitem, Match)
def _group(match: Match, group: int | str, default: Any = None) -> Any:
    start, stop = _span(match, group)
    if _group_number(match, group) in _translation(match.query).optional and start < 0:
        return default
    return _part(match.text, match.places, start, stop)


def _several(match: Match, groups: tuple[int | str, ...], default: Any = None) -> tuple[Any, ...]:
    found: tuple[Any, ...] = ()
    for group in groups:
        found += (_group(match, group, default),)
    return found


@implements(re.Match.group, Match)
def _groups_named(match: Match, /, *groups: int | str) -> Any:
    return _several(match, groups) if len(groups) > 1 else _several(match, groups or (0,))[0]


@implements(re.Match.groups, Match)
def _all_groups(match: Match, /, default: Any = None) -> tuple[Any, ...]:
    return _several(match, numbers(_group_count(match.query.pattern) + 1)[1:], default)


@implements(re.Match.groupdict, Match)
def _group_dict(match: Match, /, default: Any = None) -> Any:
    return make_dict(_names(match), _several(match, _names(match), default))


# Every match of a pattern.


@static
def _class_in(pattern: re.Pattern[str]) -> tuple[Any, bool]:
    """If the pattern is one class of characters: that class, and whether it is repeated."""
    single, repeated = patterns.single_class(pattern)
    return single and character_class(single.match), repeated


def _matches(
    pattern: re.Pattern[str], text: str, wants_groups: bool = False
) -> Iterator[tuple[str, tuple[str, ...] | None]]:
    """The text before each match and the match's groups, from 0; then the rest, and None."""
    members, repeated = _class_in(pattern)
    if members is not None:
        start = start_of(text)
        for run in runs(text, members):
            for found in (run,) if repeated else run:
                yield between(start, start_of(found)), (found,)
                start = end_of(found)
        yield between(start, end_of(text)), None
        return
    places, rest, stop = _places(text), text, 0
    require(not (places and wants_groups))  # where they are is not known
    if (answer := _answer(query := _query(pattern, ALL), text, places)) >= 0:
        low, high = read((int, int), _tape(query, "offsets") + WORD * answer)
        pieces = text_at(_tape(query, "marked") + low, high - low).split(MARK)
        for first in range(1, len(pieces), _group_count(pattern) + 2):
            start = stop + size_of(pieces[first - 1])
            stop = start + size_of(pieces[first])
            groups: tuple[str, ...] = (_part(text, places, start, stop),)
            for number in numbers(_group_count(pattern)):
                groups += (pieces[first + 1 + number],)
            yield between(start_of(rest), start_of(groups[0])), groups
            rest = between(end_of(groups[0]), end_of(text))
    yield rest, None


@static
def _reads_groups(pattern: re.Pattern[str], groups: tuple[int, ...]) -> bool:
    if groups:
        _refuse_repeated(pattern, *groups)
    return bool(groups)


def _find_all(pattern: re.Pattern[str], string: str) -> list[Any]:
    members, repeated = _class_in(pattern)
    if repeated:
        return runs(string, members)
    found = _matches(
        pattern, string, _reads_groups(pattern, numbers(_group_count(pattern) + 1)[1:])
    )
    matches = (groups for _, groups in found if groups is not None)
    return [groups[-1] if len(groups) <= 2 else groups[1:] for groups in matches]


def _split(pattern: re.Pattern[str], string: str) -> list[str]:
    _refuse_groups(pattern)
    return [before for before, _ in _matches(pattern, string)]


@static
def _refuse_groups(pattern: re.Pattern[str]) -> None:
    if pattern.groups:
        raise NotCompilable("it splits by a pattern that has groups")


@static
def _template(pattern: re.Pattern[str], replacement: Value) -> tuple[str | int, ...]:
    """A replacement's texts, and the numbers of the groups between them."""
    if type(replacement) is not str or "\\" in _GROUP_REFERENCE.sub("", replacement):
        raise NotCompilable("its replacement is not constant text, or has an escape but \\1 to \\9")
    parts = _GROUP_REFERENCE.split(replacement)
    if any(int(number) > pattern.groups for number in parts[1::2]):
        raise Bailout
    return tuple(int(part) if i % 2 else part for i, part in enumerate(parts))


def _substitute(pattern: re.Pattern[str], repl: str, string: str) -> str:
    template, pieces = _template(pattern, repl), [""]
    for before, groups in _matches(pattern, string, _reads_groups(pattern, template[1::2])):
        parts = (before,)
        for part in () if groups is None else template:
            parts += (groups[part] if type(part) is int else part,)  # type: ignore[index, assignment]
        pieces.append(concatenated(parts))
    return "".join(pieces)


def _compiled(pattern: Any, flags: int) -> re.Pattern[str]:
    return re.compile(known(pattern, "a pattern"), known(flags, "a pattern's flags"))


def _function(method: Any) -> Any:
    return lambda pattern, string, flags=0: method(_compiled(pattern, flags), string)


for _name in "match", "fullmatch", "search":
    implements(getattr(re.Pattern, _name), re.Pattern, str)(_matching(_name))
    implements(getattr(re, _name), object, str)(_function(getattr(re.Pattern, _name)))
implements(re.Pattern.findall, re.Pattern, str)(_find_all)
implements(re.findall, object, str)(_function(re.Pattern.findall))
implements(re.Pattern.split, re.Pattern, str)(_split)
implements(re.split, object, str)(lambda p, text, *, flags=0: _compiled(p, flags).split(text))
implements(re.Pattern.sub, re.Pattern, object, str)(_substitute)
implements(re.sub, object, object, str)(
    lambda pattern, new, text, *, flags=0: _compiled(pattern, flags).sub(new, text)
)
