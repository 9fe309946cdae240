"""Translate a pattern of Python's `re` into one that means the same to RE2, on ASCII text.

Python parses the pattern, and says which characters each class has. What the two engines may
disagree on is refused. In other text, each character is replaced by an ASCII one that the pattern
cannot tell from it.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mrframe.compiler.values import NotCompilable

_CLASSES = "LITERAL", "NOT_LITERAL", "IN", "ANY"
_ANCHORS = {"AT_BEGINNING_STRING": r"\A", "AT_END_STRING": r"\z", "AT_BOUNDARY": r"\b"}
_REFUSED = {
    "ASSERT": "a look-around",
    "ASSERT_NOT": "a look-around",
    "GROUPREF": "a back-reference",
    "AT_NON_BOUNDARY": "\\B",
}


@dataclass(frozen=True)
class Translation:
    """A pattern in RE2's syntax, in pieces: text, and the number of each group where it opens."""

    pieces: tuple[str | int, ...]
    optional: frozenset[int]  # the groups that may take no part in a match
    repeated: frozenset[int]  # and those that may take several, which the engines treat differently
    classes: frozenset[re.Pattern[str]]  # each set of characters that it tests
    has_dollar: bool  # which in Python also matches before a last newline
    may_be_empty: bool

    def capturing(self, groups: Collection[int]) -> str:
        """The pattern, in which only these groups capture. 0 is the whole."""
        opened = {group: f"(?P<g{group}>" for group in groups}
        return "".join(opened.get(p, "(?:") if isinstance(p, int) else p for p in self.pieces)


@lru_cache(maxsize=256)
def translated(pattern: re.Pattern[str]) -> Translation:
    tree, walker = _parsed(pattern), _Walker(pattern)
    pieces = 0, *walker.sequence(tree, optional=False, repeated=False), ")"
    groups = frozenset(walker.optional), frozenset(walker.repeated)
    classes = frozenset(walker.classes)
    return Translation(pieces, *groups, classes, walker.has_dollar, not tree.getwidth()[0])


@lru_cache(maxsize=16)
def stand_ins(pattern: re.Pattern[str], count: int, missing: int) -> NDArray[np.int32]:
    """For each of the first code points, an ASCII one that is in the same classes, if any is."""
    kinds: Any = np.zeros(count, np.int64)
    everything = np.arange(count, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    for single in translated(pattern).classes:
        members = "".join(single.findall(everything)).encode("utf-32-le", "surrogatepass")
        kinds *= 2
        kinds[np.frombuffer(members, "<u4")] += 1
        kinds = np.cumsum(np.bincount(kinds) > 0)[kinds]  # numbered anew, with no gaps
    codes = np.full(kinds.max() + 1, missing, np.int32)
    candidates = np.delete(np.arange(128), ord("\n"))  # which anchors can tell
    codes[kinds[candidates]] = candidates
    return np.concatenate([np.arange(128, dtype=np.int32), codes[kinds[128:]]])


def single_class(pattern: re.Pattern[str]) -> tuple[re.Pattern[str] | None, bool]:
    r"""For a pattern such as `[a-z]` or `\w+`: its class alone, and whether it is repeated."""
    tree = _parsed(pattern)
    if pattern.pattern == r"\b\w+\b":
        tree = tree[1:2]
    if len(tree) == 1 and tree[0][0].name in _CLASSES:
        return _alone(tree[0], pattern.flags), False
    if len(tree) == 1 and tree[0][0].name == "MAX_REPEAT":
        least, most, body = tree[0][1]
        if (least, most, len(body)) == (1, _parser.MAXREPEAT, 1) and body[0][0].name in _CLASSES:
            return _alone(body[0], pattern.flags), True
    return None, False


def _parsed(pattern: re.Pattern[Any]) -> Any:
    if not isinstance(pattern.pattern, str):
        raise NotCompilable("its pattern is bytes")
    return _parser.parse(pattern.pattern, pattern.flags)


def _alone(node: Any, flags: int) -> re.Pattern[str]:
    return _compiler.compile(_parser.SubPattern(_parser.State(), [node]), flags)  # type: ignore[no-any-return]


class _Walker:
    """Walks the tree that Python's parser has made."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern, self.has_dollar = pattern, False
        self.optional, self.repeated, self.classes = set[int](), set[int](), set[re.Pattern[str]]()

    def sequence(self, tree: Any, *, optional: bool, repeated: bool) -> list[str | int]:
        pieces: list[str | int] = []
        for node in tree:
            name, argument = node[0].name, node[1]
            if name in _CLASSES:
                pieces.append(self._class(_alone(node, self._pattern.flags)))
            elif name == "AT":
                pieces.append(self._anchor(argument.name))
            elif name == "BRANCH":
                for number, choice in enumerate(argument[1]):
                    inner = self.sequence(choice, optional=True, repeated=repeated)
                    pieces += ["|" if number else "(?:", *inner]
                pieces.append(")")
            elif name == "SUBPATTERN":
                pieces += self._group(*argument, optional=optional, repeated=repeated)
            elif name in ("MAX_REPEAT", "MIN_REPEAT"):
                pieces += self._repeat(*argument, optional=optional, repeated=repeated)
                pieces.append("?" * (name == "MIN_REPEAT"))
            else:
                raise self._refusal(_REFUSED.get(name, "what RE2 lacks"))
        return pieces

    def _class(self, single: re.Pattern[str]) -> str:
        self.classes.add(single)
        flags = "".join("01"[bool(single.match(chr(code)))] for code in range(128))
        spans = [run.span() for run in re.finditer("1+", flags)] or [(0xFF, 0x100)]
        return "[" + "".join(f"\\x{start:02x}-\\x{stop - 1:02x}" for start, stop in spans) + "]"

    def _anchor(self, name: str) -> str:
        if name == "AT_BOUNDARY":
            self.classes.add(re.compile(r"\w", self._pattern.flags & re.ASCII))
        if name in _ANCHORS:
            return _ANCHORS[name]
        if name not in ("AT_BEGINNING", "AT_END"):
            raise self._refusal(_REFUSED[name])
        if self._pattern.flags & re.MULTILINE:
            return "(?m:$)" if name == "AT_END" else "(?m:^)"
        self.has_dollar |= name == "AT_END"
        return r"\z" if name == "AT_END" else r"\A"

    def _group(
        self, number: int | None, added: int, removed: int, body: Any, **context: bool
    ) -> list[str | int]:
        if added or removed:
            raise self._refusal("a group with flags of its own")
        if number is not None and context["repeated"]:
            self.repeated.add(number)
        if number is not None and context["optional"]:
            self.optional.add(number)
        return ["(?:" if number is None else number, *self.sequence(body, **context), ")"]

    def _repeat(
        self, least: int, most: int, body: Any, *, optional: bool, repeated: bool
    ) -> list[str | int]:
        if not body.getwidth()[0] and most > 1:
            raise self._refusal("a repeat of what may be empty")
        inner = self.sequence(body, optional=optional or not least, repeated=repeated or most > 1)
        return ["(?:", *inner, f"){{{least},{'' if most == _parser.MAXREPEAT else most}}}"]

    def _refusal(self, what: str) -> NotCompilable:
        return NotCompilable(f"its pattern {self._pattern.pattern!r} has {what}")
