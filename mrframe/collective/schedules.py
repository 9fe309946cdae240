"""The collective algorithms, as schedules: pure functions from rank and size to steps.

The array is cut into `chunks` of near-equal length. In one *step* a rank sends a run of chunks to
one peer and receives a run from one peer, and either half may be missing. Every rank has the same
number of steps, and a send is received in the step in which it is sent, so no schedule depends on
buffering to finish.

A schedule *keeps rank order* if it only ever combines the partial results of adjacent runs of
ranks, the lower on the left. That is all that a monoid which is not commutative asks for.
"""

from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple


class Merge(Enum):
    """How received chunks are merged with the rank's own."""

    REPLACE = "replace"
    BEFORE = "before"  # combine(theirs, mine)
    AFTER = "after"  # combine(mine, theirs)


class Send(NamedTuple):
    peer: int
    chunks: range


class Receive(NamedTuple):
    peer: int
    chunks: range
    merge: Merge = Merge.REPLACE


class Step(NamedTuple):
    """What one rank sends and receives in one step of a schedule."""

    send: Send | None = None
    receive: Receive | None = None


class Schedule(NamedTuple):
    """One rank's steps in a collective, over an array that is cut into `chunks`."""

    chunks: int
    steps: tuple[Step, ...]


IDLE = Step()
WHOLE = range(1)  # the array as a single chunk


# All-reduce


def ring(rank: int, size: int) -> Schedule:
    """Reduce-scatter, then all-gather, between neighbours: 2(p-1) steps of 1/p each."""
    return Schedule(size, ring_reduce_scatter(rank, size).steps + ring_all_gather(rank, size).steps)


def halving_doubling(rank: int, size: int) -> Schedule:
    """The ring's bytes in 2 log p steps, keeping rank order.

    Partners at distance 1, 2, 4, ... split what they hold, and each combines one half. The same
    exchanges, backwards, then spread the results.
    """
    core = _core(size)
    halving, doubling = [], []
    held = range(len(core))
    for partner in _partners(rank, core):
        low, high = held[: len(held) // 2], held[len(held) // 2 :]
        held, given = (low, high) if rank < partner else (high, low)
        halving.append(Step(Send(partner, given), _in_order(rank, partner, held)))
        doubling.append(Step(Send(partner, held), Receive(partner, given)))
    steps = halving + doubling[::-1] if rank in core else [IDLE] * 2 * _rounds(len(core))
    return Schedule(len(core), _with_surplus(rank, size, range(len(core)), steps))


def recursive_doubling(rank: int, size: int) -> Schedule:
    """The fewest steps, log p, each of the whole array. Keeps rank order."""
    core = _core(size)
    steps = [
        Step(Send(partner, WHOLE), _in_order(rank, partner, WHOLE))
        for partner in _partners(rank, core)
    ]
    return Schedule(1, _with_surplus(rank, size, WHOLE, steps or [IDLE] * _rounds(len(core))))


def tree(rank: int, size: int) -> Schedule:
    """Up a binomial tree and down again: the fewest messages in all. Keeps rank order."""
    return Schedule(1, tree_reduce(rank, size, 0).steps + tree_broadcast(rank, size, 0).steps)


def hierarchical(rank: int, nodes: Sequence[Sequence[int]]) -> Schedule:
    """Reduce-scatter within each node, a ring between the nodes, all-gather within each node.

    `nodes` lists each node's ranks. The array is divided into as many *lanes* as the smallest node
    has ranks, and the ranks that hold one lane form a ring of their own across the nodes. A larger
    node's extra ranks hand their arrays to its lane holders, and get the result back at the end.
    """
    home = next(node for node in nodes if rank in node)
    lanes, width = min(map(len, nodes)), len(nodes)
    everything = range(lanes * width)
    place = home.index(rank)

    handing_in = []
    for first in range(lanes, max(map(len, nodes)), lanes):
        if first <= place < first + lanes:
            handing_in.append(Step(Send(home[place - first], everything)))
        elif place < lanes and first + place < len(home):
            handing_in.append(Step(receive=Receive(home[first + place], everything, Merge.AFTER)))
        else:
            handing_in.append(IDLE)

    steps = [IDLE] * 2 * (lanes - 1 + width - 1)
    if place < lanes:
        across = [node[place] for node in nodes]
        steps = [
            *_relabel(ring_reduce_scatter(place, lanes), home, stretch=width),
            *_relabel(ring(across.index(rank), width), across, first=place * width),
            *_relabel(ring_all_gather(place, lanes), home, stretch=width),
        ]
    return Schedule(len(everything), (*handing_in, *steps, *_backwards(handing_in)))


# The rest of the family


def ring_reduce_scatter(rank: int, size: int) -> Schedule:
    """Chunk c sets out from rank c + 1 and arrives, complete, at rank c."""
    return _pass_around(rank, size, rank - 1, Merge.BEFORE)


def ring_all_gather(rank: int, size: int) -> Schedule:
    """Chunk c sets out from rank c, and every rank keeps a copy."""
    return _pass_around(rank, size, rank, Merge.REPLACE)


def ordered_reduce_scatter(rank: int, size: int) -> Schedule:
    """Rank c collects chunk c from ever more distant ranks, on each side in turn."""
    steps = []
    for distance in range(1, size):
        for to, source in ((rank + distance, rank - distance), (rank - distance, rank + distance)):
            send = Send(to, _chunk(to)) if 0 <= to < size else None
            receive = _in_order(rank, source, _chunk(rank)) if 0 <= source < size else None
            steps.append(Step(send, receive))
    return Schedule(size, tuple(steps))


def tree_reduce(rank: int, size: int, root: int) -> Schedule:
    """Halve the ranks again and again; the half without the root reports to the half with it."""
    steps = []
    ranks = range(size)
    for _ in range(_rounds(size)):
        step = IDLE
        if len(ranks) > 1:
            low, high = ranks[: len(ranks) // 2], ranks[len(ranks) // 2 :]
            near, far = (low, high) if root in low else (high, low)
            if rank == root:
                step = Step(receive=_in_order(rank, far[0], WHOLE))
            elif rank == far[0]:
                step = Step(Send(root, WHOLE))
            ranks, root = (near, root) if rank in near else (far, far[0])
        steps.append(step)
    return Schedule(1, tuple(reversed(steps)))


def tree_broadcast(rank: int, size: int, root: int) -> Schedule:
    return Schedule(1, _backwards(tree_reduce(rank, size, root).steps))


def chain_broadcast(rank: int, size: int, root: int) -> Schedule:
    """Each rank passes the array on once. Segments follow one another down the chain."""
    steps = [IDLE] * (size - 1)
    place = (rank - root) % size
    if place > 0:
        steps[place - 1] = Step(receive=Receive((rank - 1) % size, WHOLE))
    if place < size - 1:
        steps[place] = Step(Send((rank + 1) % size, WHOLE))
    return Schedule(1, tuple(steps))


def gather(rank: int, size: int, root: int) -> Schedule:
    """The root's array has a chunk for every rank; any other rank's is that one chunk."""
    others = [peer for peer in range(size) if peer != root]
    if rank == root:
        return Schedule(size, tuple(Step(receive=Receive(peer, _chunk(peer))) for peer in others))
    return Schedule(1, tuple(Step(Send(root, WHOLE)) if peer == rank else IDLE for peer in others))


def scatter(rank: int, size: int, root: int) -> Schedule:
    chunks, steps = gather(rank, size, root)
    return Schedule(chunks, _backwards(steps))


def all_to_all(rank: int, size: int) -> Schedule:
    """In step k, ranks that add up to k swap the chunks that bear each other's number."""
    partners = ((k - rank) % size for k in range(size))
    steps = (
        IDLE if peer == rank else Step(Send(peer, _chunk(peer)), Receive(peer, _chunk(peer)))
        for peer in partners
    )
    return Schedule(size, tuple(steps))


def scan(rank: int, size: int) -> Schedule:
    """Hillis and Steele: after step k, a rank holds the 2^k ranks that end with it."""
    return Schedule(
        1, tuple(_shift(rank, size, 1 << k, Merge.BEFORE) for k in range(_rounds(size)))
    )


def exscan(rank: int, size: int) -> Schedule:
    """A scan, moved up by one rank. Rank 0 is left with its own array, which is of no use."""
    return Schedule(1, (*scan(rank, size).steps, _shift(rank, size, 1, Merge.REPLACE)))


# Parts


def _chunk(index: int) -> range:
    return range(index, index + 1)


def _rounds(size: int) -> int:
    return (size - 1).bit_length()


def _in_order(rank: int, peer: int, chunks: range) -> Receive:
    return Receive(peer, chunks, Merge.BEFORE if peer < rank else Merge.AFTER)


def _pass_around(rank: int, size: int, first: int, merge: Merge) -> Schedule:
    """Send chunk `first` to the right; from then on, send what has just come from the left."""
    left, right = (rank - 1) % size, (rank + 1) % size
    steps = (
        Step(Send(right, _chunk(chunk % size)), Receive(left, _chunk((chunk - 1) % size), merge))
        for chunk in range(first, first - size + 1, -1)
    )
    return Schedule(size, tuple(steps))


def _shift(rank: int, size: int, distance: int, merge: Merge) -> Step:
    return Step(
        Send(rank + distance, WHOLE) if rank + distance < size else None,
        Receive(rank - distance, WHOLE, merge) if rank >= distance else None,
    )


def _backwards(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Spread a result back along the paths on which its parts were collected."""
    return tuple(
        Step(receive and Send(receive.peer, receive.chunks), send and Receive(*send))
        for send, receive in reversed(steps)
    )


def _relabel(
    schedule: Schedule, members: Sequence[int], *, first: int = 0, stretch: int = 1
) -> Iterator[Step]:
    """A schedule among `members` alone, whose chunk c is the chunks from first + c * stretch."""

    def moved(chunks: range) -> range:
        return range(first + chunks.start * stretch, first + chunks.stop * stretch)

    for send, receive in schedule.steps:
        yield Step(
            send and Send(members[send.peer], moved(send.chunks)),
            receive and Receive(members[receive.peer], moved(receive.chunks), receive.merge),
        )


def surplus(size: int) -> int:
    """How many ranks there are beyond a power of two."""
    return size - (1 << size.bit_length() - 1)


def _core(size: int) -> list[int]:
    """A power of two of ranks. Those left out are odd, and stand just after a rank of the core."""
    paired = 2 * surplus(size)
    return [*range(0, paired, 2), *range(paired, size)]


def _partners(rank: int, core: list[int]) -> list[int]:
    if rank not in core:
        return []
    place = core.index(rank)
    return [core[place ^ 1 << k] for k in range(_rounds(len(core)))]


def _with_surplus(rank: int, size: int, chunks: range, steps: list[Step]) -> tuple[Step, ...]:
    """Around the core's steps: the ranks left out hand in their arrays, and get the result."""
    if not surplus(size):
        return tuple(steps)
    if rank >= 2 * surplus(size):
        hand_in = IDLE
    elif rank % 2:
        hand_in = Step(Send(rank - 1, chunks))
    else:
        hand_in = Step(receive=_in_order(rank, rank + 1, chunks))
    return (hand_in, *steps, *_backwards([hand_in]))
