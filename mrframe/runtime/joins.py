"""Choose how a join's sides meet: where they are, by broadcast, or by shuffling one or both."""

from collections.abc import Sequence
from dataclasses import replace

from mrframe.dataflow import Columns
from mrframe.mapreduce.clustering import Clustering
from mrframe.mapreduce.join import LEFT, SIDES, Joiner
from mrframe.runtime.blocks import columns_of
from mrframe.runtime.calls import Feed
from mrframe.runtime.feeds import Joined, Part, Reduce
from mrframe.runtime.flow import Flow
from mrframe.runtime.handles import Shared
from mrframe.runtime.runner import Runner
from mrframe.runtime.shuffle import chunks, scattered

BROADCAST_SHARE = 1 / 4  # of a call's input; every call indexes it anew
LIKELY_SHRINKAGE = 64  # a side that starts from more is not computed just to see how small it is


class Joining:
    def __init__(
        self, runner: Runner, joiner: Joiner, flows: Sequence[Flow], columns: Sequence[Columns]
    ) -> None:
        self._runner, self._joiner, self._shared = runner, joiner, Shared(joiner)
        self._flows, self._columns = list(flows), list(columns)

    def flow(self, partitions: int | None) -> Flow:
        """`partitions`, if the user chose them, rule out a broadcast."""
        left, right = map(self._partitions_of, SIDES)
        if left and left == right and partitions in (None, left) and self._fit(left):
            return self._side_by_side(left)
        if partitions is None and all(
            flow.trivial and not flow.provisional for flow in self._flows
        ):
            self._flows = [flow.as_one() for flow in self._flows]
            return self._broadcast(min(reversed(SIDES), key=self._size))
        sharable = list(filter(self._joiner.may_share, reversed(SIDES)))
        if sharable and partitions is None:
            side, small = min(sharable, key=self._size), self._runner.call_bytes * BROADCAST_SHARE
            # Until rows have been computed, their size is only that of what they are made from.
            if self._size(side) <= small * LIKELY_SHRINKAGE:
                self._compute(side)
            if self._size(side) <= small:
                return self._broadcast(side)
        for side in SIDES:
            flow, known = self._flows[side], self._joiner.is_settled(self._columns[side])
            if flow.provisional or flow.opaque or not known:
                self._compute(side)
        larger_first = map(self._partitions_of, sorted(SIDES, key=self._size, reverse=True))
        kept = (n for n in larger_first if n and n >= self._runner.workers and self._fit(n))
        size = sum(map(self._size, SIDES))
        return self._side_by_side(partitions or next(kept, self._runner.partitions(size)))

    def _size(self, side: int) -> int:
        return self._flows[side].size

    def _fit(self, partitions: int) -> bool:
        return min(map(self._size, SIDES)) <= partitions * self._runner.call_bytes

    def _compute(self, side: int) -> None:
        flow = self._flows[side] = self._runner.kept(self._flows[side])
        found, planned = columns_of(flow.blocks or ()), self._columns[side]
        self._columns[side] = found and {n: t for n, t in found.items() if n in (planned or found)}

    def _partitions_of(self, side: int) -> int | None:
        """If the side is partitioned just as a shuffle would leave it."""
        known = self._flows[side].clustering
        if known is None or known.keys != self._joiner.keys[side]:
            return None
        return None if self._joiner.retypes(side, *self._columns) else known.partitions

    def _broadcast(self, side: int) -> Flow:
        small, large, shared = self._flows[side].as_one(), self._flows[1 - side], self._shared
        (indexed,) = small.feeds()
        joined = large.wrapped(lambda: lambda feed: Joined(feed, indexed, side, shared))
        kept = None
        changed = self._joiner.keeps(side) or self._joiner.may_merge_keys(*self._columns)
        if side != LEFT and large.clustering is not None and not changed:
            retyped = self._joiner.retypes(LEFT, *self._columns)
            kept = Clustering(large.clustering.keys) if retyped else large.clustering
        return replace(
            joined,
            name=f"{large.name.removesuffix(' and join')} and join",
            size=large.size + small.size,
            clustering=kept,
            trivial=large.trivial and small.trivial,
            opaque=True,
        )

    def _side_by_side(self, partitions: int) -> Flow:
        """Each partition's smaller side is indexed."""
        moved = [side for side in SIDES if self._partitions_of(side) != partitions]
        routed = {side: self._routed(side, partitions) for side in moved}
        hot = any(weight > self._runner.budget for side in moved for _, weight in routed[side])
        sides = [routed.get(side) or self._unmoved(side, again=hot) for side in SIDES]
        feeds: list[Feed] = []
        for both in zip(*sides, strict=True):
            side = min(reversed(SIDES), key=lambda side: both[side][1])
            indexed, streamed = both[side][0], both[1 - side][0]
            shared = 1 - side in moved and self._joiner.may_share(side)
            shares = self._shares(streamed) if shared else [streamed]
            feeds += [Joined(share, indexed, side, self._shared) for share in shares]
        # A filter's keys were hashed in the wider type, but keep their own.
        rehashed = self._joiner.filters and self._joiner.retypes(LEFT, *self._columns)
        clustering = Clustering(self._joiner.keys[LEFT], None if rehashed else partitions)
        return replace(
            Flow.of("join", feeds, sum(weight for side in sides for _, weight in side)),
            clustering=clustering if len(feeds) == partitions else None,
            trivial=all(flow.trivial for flow in self._flows) and partitions == 1,
            opaque=True,
        )

    def _unmoved(self, side: int, *, again: bool) -> list[tuple[Feed, int]]:
        """A feed for each partition, and its weight. With `again`, several calls may read one."""
        flow = self._flows[side]
        flow = self._runner.kept(flow) if again or flow.provisional else flow
        return [(feed, flow.size // flow.calls) for feed in flow.feeds()]

    def _routed(self, side: int, partitions: int) -> list[tuple[Feed, int]]:
        route = self._joiner.routes(*self._columns)[side]
        shared, parts = scattered(self._runner, self._flows[side], route, partitions)
        return [(Reduce(shared, [part], index), part.weight) for index, part in enumerate(parts)]

    def _shares(self, feed: Feed) -> Sequence[Feed]:
        """A partition that a hot key has swollen is streamed by several calls."""
        assert isinstance(feed, Reduce)
        if (part := feed.parts[0]).weight <= self._runner.budget:
            return [feed]
        runs = chunks(part.handles, self._runner.call_bytes)
        return [replace(feed, parts=[Part([run], part.spread)]) for run in runs]
