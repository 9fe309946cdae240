"""Parallel reductions and scans as data: rounds of combines that could all happen at once.

A schedule's *work* is its number of combines, and its *span* its number of rounds.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

_NOWHERE = range(0)


class Round(NamedTuple):
    """One parallel step of a schedule, in which every slot is read before any is written.

    slots[out] = combine(slots[left], slots[right]), and slots[to] = slots[source].

    Every slot is read before any is written.
    """

    left: range
    right: range
    out: range
    source: range = _NOWHERE
    to: range = _NOWHERE


class ScanSchedule(NamedTuple):
    """A parallel scan: the number of slots that it needs, and the rounds to run over them."""

    slots: int  # the values come first, and the identity fills the rest
    rounds: list[Round]
    inclusive: bool  # whether slot i ends with value i in it; if not, slot n ends with the total


def tree(count: int, *, commutative: bool) -> Iterator[Round]:
    """A tree reduction into slot 0. Each round leaves the first ceil(count / 2) slots in play."""
    while count > 1:
        pairs, rest = count // 2, count - count // 2
        if commutative:  # neighbouring slots do the same thing, which suits vector units
            yield Round(range(pairs), range(rest, count), range(pairs))
        else:
            odd_one = range(2 * pairs, count), range(pairs, rest)
            yield Round(range(0, 2 * pairs, 2), range(1, count, 2), range(pairs), *odd_one)
        count = rest


def pairwise(count: int) -> ScanSchedule:
    """Combine neighbours, scan those sums the same way, and fill in between them.

    For a power of two, 2n - 2 - log n combines in 2 log n - 1 rounds.
    """

    def rounds(slots: range) -> Iterator[Round]:
        if len(slots) > 1:
            odd, between = slots[1::2], slots[2::2]
            yield Round(slots[::2][: len(odd)], odd, odd)
            yield from rounds(odd)
            if between:
                yield Round(odd[: len(between)], between, between)

    return ScanSchedule(count, list(rounds(range(count))), inclusive=True)


def blelloch(count: int) -> ScanSchedule:
    """An up-sweep that reduces, and a down-sweep that hands each subtree what precedes it.

    With n padded to a power of two, 2(n - 1) combines in 2 log n rounds.
    """
    depth = max(count - 1, 0).bit_length()
    size = 1 << depth
    halves = [
        (range((1 << d) - 1, size, 2 << d), range((2 << d) - 1, size, 2 << d)) for d in range(depth)
    ]
    up = [Round(left, right, right) for left, right in halves]
    # The root and the spare slot beyond it change places: the identity goes in, the total out.
    swap = Round(_NOWHERE, _NOWHERE, _NOWHERE, range(size - 1, size + 1), range(size, size - 2, -1))
    down = [Round(right, left, right, right, left) for left, right in reversed(halves)]
    return ScanSchedule(size + 1, [*up, swap, *down], inclusive=False)


def hillis_steele(count: int) -> ScanSchedule:
    """Every slot takes in the one 1, 2, 4, ... before it.

    For a power of two, n log n - n + 1 combines in log n rounds.
    """
    strides = [1 << d for d in range(max(count - 1, 0).bit_length())]
    rounds = [Round(range(count - s), range(s, count), range(s, count)) for s in strides]
    return ScanSchedule(count, rounds, inclusive=True)


SCANS: dict[str, Callable[[int], ScanSchedule]] = {
    "pairwise": pairwise,
    "blelloch": blelloch,
    "hillis_steele": hillis_steele,
}
