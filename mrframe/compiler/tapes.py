"""The questions that compiled code has for RE2, and their answers.

Each place in a program that uses a pattern has a tape. A question is the record's number and a
text. The answered ones are kept, and compared with the next run's, so that the answer to a question
which came of a wrong guess is never taken.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from mrframe.compiler import patterns
from mrframe.compiler.gathering import gathered, padded
from mrframe.compiler.intrinsics import register_name
from mrframe.compiler.program import address_of
from mrframe.compiler.values import WORD, NotCompilable
from mrframe.kernels import columns

# The next question and the end of their room; the next that is answered, and their end; the misses.
HEADER = int, int, int, int, int
QUESTION_WORDS = 3
QUESTION_BYTES = QUESTION_WORDS * WORD
ALL = "all"  # in place of a method: the text with a `MARK` around each match and each group
MARK = "\x80"  # not ASCII, so in no text that RE2 is given
ONE_PASS_GROUPS = 4  # with more, RE2 leaves its fastest engine
MAX_MARKED_GROUPS = 9

_ANCHORED = {"match": r"\A{}", "fullmatch": r"\A{}\z"}


@dataclass(frozen=True)
class Query:
    """A call of a pattern's method, at one place in a program."""

    pattern: re.Pattern[str]
    method: str
    place: Any

    def check(self) -> None:
        """Raises `NotCompilable` unless RE2 can answer it."""
        what = f"its pattern {self.pattern.pattern!r}"
        if self.method == ALL and patterns.translated(self.pattern).may_be_empty:
            raise NotCompilable(f"{what} may match nothing at all")
        if self.method == ALL and self.pattern.groups > MAX_MARKED_GROUPS:
            raise NotCompilable(f"{what} has too many groups")
        try:
            self.spans(columns.from_spans(pa.large_binary(), padded(b""), np.zeros(1, int)), ())
        except pa.ArrowInvalid as error:
            raise NotCompilable(f"RE2 refuses {what}: {str(error)[:80]}") from None

    def spans(self, texts: pa.Array, groups: Collection[int]) -> pa.StructArray:
        import pyarrow.compute as pc

        pattern = patterns.translated(self.pattern).capturing(groups)
        return pc.extract_regex_span(texts, _ANCHORED.get(self.method, "{}").format(pattern))

    def marked(self, texts: pa.Array) -> pa.Array:
        import pyarrow.compute as pc

        groups = range(self.pattern.groups + 1)
        template = MARK + "".join(f"\\{group}{MARK}" for group in groups)
        pattern = patterns.translated(self.pattern).capturing(groups[1:])
        return pc.replace_substring_regex(texts, pattern, template.encode())


class Tape:
    """One query's questions and answers, for one batch. `number` is the query's in its program."""

    def __init__(self, number: int, query: Query, groups: Collection[int]) -> None:
        self._number, self._query, self._groups = number, query, sorted(groups)
        self._questions = self._answered = np.empty((0, QUESTION_WORDS), np.int64)
        self._header = np.zeros(len(HEADER), np.int64)
        self._answers: dict[Any, Any] = {}
        self.buffers: list[Any] = []  # that the answers' texts lie in

    def rewound(self, room: int) -> dict[str, Any]:
        """The registers for a run, which may ask so many questions."""
        if len(self._questions) != room:
            self._questions = columns.allocate(room * QUESTION_WORDS, np.int64).reshape(room, -1)
        asked, answered = address_of(self._questions), address_of(self._answered)
        ends = asked + self._questions.nbytes, answered + self._answered.nbytes
        self._header[:] = asked, ends[0], answered, ends[1], 0
        parts = {"header": self._header, "answered": answered, **self._answers}
        return {register_name("tape", self._number, name): part for name, part in parts.items()}

    @property
    def has_misses(self) -> bool:
        return bool(self._header[-1])

    def answer(self, memory: Any) -> None:
        """Answer the last run's questions, whose texts that keeps alive."""
        count = (self._header[0] - address_of(self._questions)) // QUESTION_BYTES
        asked, self._questions = self._questions[:count], self._questions[:0]
        self._answered, self.buffers = asked, [memory]
        texts = _texts(asked[:, 1], asked[:, 2])
        if self._query.method == ALL:
            marked, offsets = columns.spans(self._query.marked(texts))
            self._answers = {"marked": padded(marked), "offsets": offsets}
            self.buffers.append(self._answers["marked"])
            return
        step = ONE_PASS_GROUPS if len(self._groups) <= 2 * ONE_PASS_GROUPS else len(self._groups)
        for first in range(0, len(self._groups) or 1, step):
            found = self._query.spans(texts, groups := self._groups[first : first + step])
            self._answers["matched"] = _flags(found)
            for group in groups:
                self._answers[group] = columns.values((spans := found.field(f"g{group}")).values)
                if group in patterns.translated(self._query.pattern).optional:
                    took_part = _flags(spans)[:, None]
                    self._answers[group] = np.where(
                        took_part, self._answers[group].reshape(-1, 2), (-1, 0)
                    )


def _texts(addresses: NDArray[np.int64], sizes: NDArray[np.int64]) -> pa.Array:
    """With no copy if they lie end to end, as a column's do."""
    offsets = np.append(addresses, addresses[-1] + sizes[-1]) - addresses[0]
    if not np.array_equal(np.diff(offsets), sizes):
        return columns.from_spans(pa.large_binary(), *gathered(addresses, sizes))
    data = np.frombuffer(pa.foreign_buffer(int(addresses[0]), int(offsets[-1])), np.uint8)
    return columns.from_spans(pa.large_binary(), data, offsets)


def _flags(array: pa.Array) -> NDArray[np.bool_]:
    return columns.validity([array]) if array.null_count else np.ones(len(array), bool)
