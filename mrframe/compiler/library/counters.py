"""`mr.increment`. A counter is two words: its total, and whether it has been incremented."""

import operator
from dataclasses import dataclass

from mrframe.compiler.intrinsics import R, known, word, write
from mrframe.compiler.table import NOT_FOLDED, implements, intrinsic
from mrframe.compiler.values import WORD
from mrframe.metrics import increment

COUNTER_WORDS = 2


@dataclass(frozen=True)
class CounterName:
    """A counter that a program adds to."""

    name: str


_number_of = intrinsic(lambda t, name: t.need(CounterName(name)))
NOT_FOLDED.add(increment)


@implements(increment, str)
def _increment(name: str, by: int = 1) -> None:
    address = R.counters + WORD * COUNTER_WORDS * _number_of(known(name, "a counter's name"))
    write(address, (operator.add(word(address), operator.index(by)), True))
