"""The reducing collectives, a *bucket* of elements at a time.

A long array is cut into buckets of one segment a chunk, and the whole schedule runs on each in
turn, so that what a rank has just combined is still in cache when it sends it on. Short arrays of
one dtype share a bucket, and pay for its steps once.

A bucket goes straight from the caller's memory if it can. Otherwise it is *staged*: lifted into
states, reduced there and lowered again. Where buckets are cut depends only on what the ranks have
agreed on, so a rank with a strided array stages it without the others knowing.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from mrframe.collective.executor import Plan, chunk_bounds, execute, make_plan, segment_length
from mrframe.collective.mesh import Mesh
from mrframe.collective.operands import Array
from mrframe.collective.reductions import Reduction, WeightedMean, Weights
from mrframe.collective.schedules import Schedule

# Below this an array shares a bucket: copying it in and out costs less than steps of its own.
SHARING_BYTES = 128 * 1024
# The most states at a time, where an array must be staged whatever its strides.
STAGING_BYTES = 8 * 1024 * 1024


class Span(NamedTuple):
    leaf: int  # which of the call's arrays
    start: int
    stop: int


class Bucket(NamedTuple):
    spans: tuple[Span, ...]
    reduction: Reduction
    plan: Plan
    direct: bool  # the plan can read the source and fill the target, if both are contiguous


def capacity(chunks: int, reduction: Reduction) -> int:
    itemsize = reduction.state.itemsize
    most = chunks * segment_length(itemsize)
    return most if reduction.direct else min(most, max(chunks, STAGING_BYTES // itemsize))


def fill_buckets(
    lengths: Sequence[int],
    reductions: Sequence[Reduction],
    schedule_for: Callable[[int], Schedule],
) -> list[Bucket]:
    """Buckets for arrays of these lengths. `schedule_for` is given a size in bytes."""
    buckets = []

    @cache
    def plan_for(schedule: Schedule, length: int, itemsize: int) -> Plan:
        return make_plan(schedule, chunk_bounds(length, schedule.chunks), itemsize)

    def add(spans: list[Span], reduction: Reduction, schedule: Schedule) -> None:
        length = sum(stop - start for _, start, stop in spans)
        plan = plan_for(schedule, length, reduction.state.itemsize)
        direct = reduction.direct and len(spans) == 1 and any(move.receive for move in plan)
        buckets.append(Bucket(tuple(spans), reduction, plan, direct))

    short: dict[Reduction, list[list[Span]]] = {}
    room: dict[Reduction, int] = {}
    for leaf, (length, reduction) in enumerate(zip(lengths, reductions, strict=True)):
        nbytes = length * reduction.state.itemsize
        if nbytes >= SHARING_BYTES:
            schedule = schedule_for(nbytes)
            cuts = [*range(0, length, capacity(schedule.chunks, reduction)), length]
            for start, stop in pairwise(cuts):
                add([Span(leaf, start, stop)], reduction, schedule)
        elif nbytes:
            if nbytes > room.get(reduction, 0):
                short.setdefault(reduction, []).append([])
                room[reduction] = 8 * SHARING_BYTES
            short[reduction][-1].append(Span(leaf, 0, length))
            room[reduction] -= nbytes
    for reduction, groups in short.items():
        for spans in groups:
            length = sum(span.stop for span in spans)
            add(spans, reduction, schedule_for(length * reduction.state.itemsize))
    return buckets


class Reducer:
    """Runs buckets for one rank, and keeps the memory that staging needs."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._stage = np.empty(0, np.uint8)

    def reduce(
        self,
        buckets: Sequence[Bucket],
        sources: Sequence[Array],
        targets: Sequence[Array] | None,
        weights: Weights | None,
        spreads: bool,
    ) -> None:
        """`targets` is None on a rank that gets no result.

        If the schedule `spreads` complete states, each is finished once, before it is passed on.
        """
        links = self._mesh.links
        for spans, reduction, plan, direct in buckets:
            if weights is not None:
                reduction, direct = WeightedMean(reduction, weights), False
            early = reduction.finish if spreads else None
            late = None if spreads else reduction.finish
            leaf, start, stop = spans[0]
            source = sources[leaf]
            if direct and targets and source.flags.c_contiguous:
                target = targets[leaf]
                if target is source or target.flags.c_contiguous:
                    reading = writing = source.ravel()[start:stop]
                    if target is not source:
                        writing = target.ravel()[start:stop]
                    execute(plan, links, reading, writing, reduction.combine, early)
                    if late:
                        late(writing)
                    continue
            states = self._staged(reduction, plan, spans, sources, early)
            if targets:
                if late:
                    late(states)
                for part, out in _pair_up(states, spans, targets):
                    reduction.lower(part, out)

    def reduce_scatter(
        self, schedule: Schedule, reduction: Reduction, source: Array, target: Array
    ) -> None:
        """Each bucket has a chunk from every rank's rows, so that all ranks work at once."""
        rank, size = self._mesh.rank, self._mesh.size
        shares = [row * prod(source.shape[1:]) for row in chunk_bounds(len(source), size)]
        width = max(
            1, min(capacity(size, reduction), STAGING_BYTES // reduction.state.itemsize) // size
        )
        for offset in range(0, shares[1], width):
            spans = [
                Span(0, min(start + offset, stop), min(start + offset + width, stop))
                for start, stop in pairwise(shares)
            ]
            bounds = np.cumsum([0, *(stop - start for _, start, stop in spans)]).tolist()
            plan = make_plan(schedule, bounds, reduction.state.itemsize)
            own = self._staged(reduction, plan, spans, [source])[bounds[rank] : bounds[rank + 1]]
            if reduction.finish:
                reduction.finish(own)
            for part, out in _pair_up(own, [Span(0, offset, offset + len(own))], [target]):
                reduction.lower(part, out)

    def _staged(
        self,
        reduction: Reduction,
        plan: Plan,
        spans: Sequence[Span],
        sources: Sequence[Array],
        finish: Callable[[Array], object] | None = None,
    ) -> Array:
        states = self._room(sum(stop - start for _, start, stop in spans), reduction.state)
        for part, values in _pair_up(states, spans, sources):
            reduction.lift(values, part)
        links = self._mesh.object_links if states.dtype.hasobject else self._mesh.links
        execute(plan, links, states, states, reduction.combine, finish)
        return states

    def _room(self, length: int, dtype: np.dtype[Any]) -> Array:
        if dtype.hasobject:
            return np.empty(length, dtype)
        nbytes = length * dtype.itemsize
        if nbytes > len(self._stage):
            self._stage = np.empty(nbytes, np.uint8)
        return self._stage[:nbytes].view(dtype)


def _pair_up(
    states: Array, spans: Sequence[Span], arrays: Sequence[Array]
) -> Iterator[tuple[Array, Array]]:
    """Views of the states and of the arrays' elements that they stand for, of equal shapes."""
    at = 0
    for leaf, start, stop in spans:
        for block in _blocks(arrays[leaf], start, stop):
            yield states[at : at + block.size].reshape(block.shape), block
            at += block.size


def _blocks(array: Array, start: int, stop: int) -> Iterator[Array]:
    """Views that make up array.flat[start:stop]: the end of a row, whole rows, and a beginning."""
    if start >= stop:
        return
    if array.ndim <= 1 or array.flags.c_contiguous:
        yield array.reshape(-1)[start:stop]
        return
    width = array[0].size
    (first, head), (last, tail) = divmod(start, width), divmod(stop, width)
    if first == last:
        yield from _blocks(array[first], head, tail)
        return
    if head:
        yield from _blocks(array[first], head, width)
    if len(whole := array[first + bool(head) : last]):
        yield whole
    if tail:
        yield from _blocks(array[last], 0, tail)
