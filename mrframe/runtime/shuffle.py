"""Bring an exchange's shards to its reducers, in partitions whose number follows the data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TypeVar

from mrframe.mapreduce.plan import Exchange
from mrframe.runtime.calls import Call, Deal
from mrframe.runtime.executor import Result
from mrframe.runtime.feeds import Cut, InPlace, Part, Reduce, Relay
from mrframe.runtime.flow import TRIVIAL_BYTES, Flow
from mrframe.runtime.handles import Handle, Shared
from mrframe.runtime.layout import MAX_ARGUMENTS, Layout
from mrframe.runtime.runner import Runner

Weighty = TypeVar("Weighty", Handle, Part)

MAX_WAYS = 256
MAX_SPREAD = 1 << 22  # the hash has 32 bits, and a partition's buckets need some


def exchanged(runner: Runner, flow: Flow, exchange: Exchange) -> Flow:
    """The exchange's output, without a shuffle if each key's rows are together already."""
    if (survey := exchange.survey()) is not None:
        first = len(runner.reports)
        ((findings,),) = runner.fetch(runner.keep(exchanged(runner, flow, survey)))
        runner.reports[first:] = [stage._uncounted() for stage in runner.reports[first:]]
        exchange = exchange.informed(findings)
    if not runner.in_place:
        return _shuffled(runner, flow, exchange)
    if (
        flow.clustering is not None
        and flow.clustering.serves(exchange)
        and exchange.partitions in (None, flow.calls)
        and flow.size <= flow.calls * runner.budget
        and (exchange.light or flow.calls >= runner.workers)
    ):
        kept = exchange.clustering(None) and flow.clustering
        return replace(_in_place(runner, flow, exchange), clustering=kept)
    small = flow.trivial or (flow.calls == 1 and flow.size <= runner.call_bytes and not flow.opaque)
    if small and exchange.light and exchange.device == "cpu" and exchange.partitions in (None, 1):
        one = _in_place(runner, flow.as_one(), exchange)
        return replace(one, clustering=exchange.clustering(1))
    return _shuffled(runner, flow, exchange)


def scattered(
    runner: Runner, flow: Flow, exchange: Exchange, partitions: int
) -> tuple[Shared[Exchange], list[Part]]:
    """Run the map side. There is a part for each partition."""
    layout = Layout(flow.calls, partitions)
    shared, results = runner.scatter(flow, exchange, layout)
    return shared, parts_of(runner, shared, layout, results)


def parts_of(
    runner: Runner, exchange: Shared[Exchange], layout: Layout, results: Sequence[Result]
) -> list[Part]:
    # Keys that repeat within a mapper are likely to repeat between mappers.
    repeat = 2 * sum(r.outcome.records for r in results) <= sum(r.outcome.rows for r in results)
    merging = exchange.value.merges and layout.run > 1 and repeat
    runs = [[results[mapper].outputs for mapper in run] for run in layout.runs()]
    parts = [
        Part([[outputs[index] for outputs in run] for run in runs], layout.partitions, merging)
        for index in range(len(results[0].outputs))
    ]
    return _relayed(runner, exchange, layout, parts) if layout.staged else parts


def chunks(items: Sequence[Weighty], weight: int) -> Iterator[list[Weighty]]:
    """Runs of up to that weight, or of one item."""
    chunk: list[Weighty] = []
    total = 0
    for item in items:
        if chunk and total + item.weight > weight:
            yield chunk
            chunk, total = [], 0
        chunk.append(item)
        total += item.weight
    yield chunk


def _in_place(runner: Runner, flow: Flow, exchange: Exchange) -> Flow:
    shared = Shared(exchange)
    reduced = flow.wrapped(lambda: lambda feed: InPlace(feed, shared, runner.budget))
    return replace(reduced, name=flow.name.removesuffix(" and reduce") + " and reduce")


def _shuffled(runner: Runner, flow: Flow, exchange: Exchange) -> Flow:
    partitions, chosen = exchange.partitions or runner.partitions(flow.size), exchange.partitions
    shared, parts = scattered(runner, flow, exchange, partitions)
    size = sum(part.weight for part in parts)
    together = 1 if chosen else _how_many_fit(runner, parts)
    large = exchange.splits and any(part.weight > runner.budget for part in parts)
    # A reducer can merge each run itself, to the same bits; a relay does so before they travel.
    if parts[0].merging and (large or runner.executor.nodes() > 1):
        parts = _relayed(runner, shared, Layout(flow.calls, partitions), parts)
    pieces = _cut(runner, shared, parts) if large else [[part] for part in parts]
    if chosen or all(len(some) == 1 for some in pieces):
        groups = [
            [part for some in pieces[first : first + together] for part in some]
            for first in range(0, partitions, together)
        ]
        clustering = exchange.clustering(len(groups))
    else:
        groups, clustering = (
            list(chunks(list(chain(*pieces)), runner.call_bytes)),
            exchange.clustering(None),
        )
    feeds = [Reduce(shared, group, index) for index, group in enumerate(groups)]
    trivial = exchange.light and not chosen and size < TRIVIAL_BYTES
    return replace(Flow.of("reduce", feeds, size), clustering=clustering, trivial=trivial)


def _how_many_fit(runner: Runner, parts: Sequence[Part]) -> int:
    """How many adjacent partitions one reducer takes, when the mappers have shrunk the data."""
    most = min(len(parts) // runner.workers, MAX_ARGUMENTS // len(parts[0].handles))
    most = min(most, runner.call_bytes // (max(part.weight for part in parts) + 1))
    waves = len(parts) // math.gcd(len(parts), runner.workers)
    return next((count for count in range(most, 1, -1) if waves % count == 0), 1)


def _relayed(
    runner: Runner, exchange: Shared[Exchange], layout: Layout, bundles: Sequence[Part]
) -> list[Part]:
    """A part for each partition, with one handle for each run of mappers."""
    merging, relays, runs = bundles[0].merging, layout.relays(), range(len(layout.runs()))
    calls = [
        Call(
            Relay(exchange, [bundles[i].runs[run] for i in outputs], layout.partitions, merging),
            Deal(partitions),
        )
        for run in runs
        for outputs, partitions in relays
    ]
    results = iter(runner.run("combine" if merging else "relay", calls))
    by_run = [[handle for _ in relays for handle in next(results).outputs] for _ in runs]
    return [Part([handles], layout.partitions) for handles in zip(*by_run, strict=True)]


def _cut(runner: Runner, exchange: Shared[Exchange], parts: Sequence[Part]) -> list[list[Part]]:
    """Each part as parts that are within the budget, but for one that is mostly one key."""
    ways = [
        min(math.ceil(part.weight / runner.call_bytes), MAX_WAYS, MAX_SPREAD // part.spread)
        if part.weight > runner.budget
        else 1
        for part in parts
    ]
    calls = [
        [
            Call(Cut(exchange, Part([chunk], part.spread), count), Deal(count))
            for chunk in (chunks(part.handles, runner.call_bytes) if count > 1 else ())
        ]
        for part, count in zip(parts, ways, strict=True)
    ]
    if not any(calls):
        return [[part] for part in parts]
    results = iter(runner.run("split", [call for some in calls for call in some]))
    pieces = []
    for part, count, some in zip(parts, ways, calls, strict=True):
        by_way = zip(*(next(results).outputs for _ in some), strict=True)
        pieces.append([Part([handles], part.spread * count) for handles in by_way] or [part])
    # Only a part that was cut as many ways as it could be can have pieces that cutting would help.
    return [
        [part for finer in _cut(runner, exchange, some) for part in finer]
        if len(some) == MAX_WAYS
        else some
        for some in pieces
    ]
