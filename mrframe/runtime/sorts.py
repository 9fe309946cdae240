"""The stages of a sort and of a limit, which `mapreduce/sort.py` gives their steps."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from mrframe.mapreduce.plan import Exchange, Mapper
from mrframe.mapreduce.sort import Head, Ordering, Ranges, Sample
from mrframe.runtime.blocks import Block, most_telling
from mrframe.runtime.calls import Call, Scatter
from mrframe.runtime.feeds import Mapped, Reduce, Slices
from mrframe.runtime.flow import Flow
from mrframe.runtime.handles import Shared
from mrframe.runtime.layout import Layout
from mrframe.runtime.runner import Runner
from mrframe.runtime.shuffle import parts_of

SAMPLES_A_RANGE = 256  # ranges then differ in length by about a sixteenth
WAVE_GROWTH = 4


def sorted_flow(runner: Runner, flow: Flow, ordering: Ordering, partitions: int | None) -> Flow:
    flow = runner.kept(flow)
    blocks = flow.blocks or ()
    starts = [0, *accumulate(block.rows for block in blocks)]
    partitions = partitions or (1 if flow.trivial else runner.partitions(flow.size))
    if partitions == 1 or not starts[-1]:
        return replace(flow.as_one().then(ordering), name="sort")
    feeds, first = flow.feeds(), len(runner.reports)
    # Seeded, so that the ranges repeat; and random, so that no period in the rows can fool it.
    drawn = np.random.default_rng(0).integers(starts[-1], size=SAMPLES_A_RANGE * partitions)
    positions = np.unique(drawn)
    shares = np.split(positions, np.searchsorted(positions, starts[1:-1]))
    sampling = [
        Mapped(feed, Shared(Mapper((Sample(ordering, share - start),))))
        for feed, share, start in zip(feeds, shares, starts, strict=False)
    ]
    samples = runner.fetch(runner.keep(Flow.of("sample", sampling, 0)))
    ranges = Ranges(ordering, ordering.bounds(samples, positions, partitions))
    layout = Layout(len(feeds), partitions)
    calls = [
        Call(
            feed,
            Scatter(
                Shared(replace(ranges, position=start)), partitions, runner.budget, layout.bundle
            ),
            number // layout.run,
        )
        for number, (feed, start) in enumerate(zip(feeds, starts, strict=False))
    ]
    shared = Shared[Exchange](ranges)
    parts = parts_of(runner, shared, layout, runner.run("deal out by range", calls))
    runner.reports[first:] = [stage._uncounted() for stage in runner.reports[first:]]
    return Flow.of("sort", [Reduce(shared, [p], index) for index, p in enumerate(parts)], flow.size)


def limited(runner: Runner, flow: Flow, rows: int) -> Flow:
    blocks = flow.blocks or _first_blocks(runner, flow.then(Head(rows or 1)), rows or 1)
    spans = []
    for block in [block for block in blocks if block.rows] or [most_telling(blocks)]:
        spans.append((block.handle, 0, min(block.rows, rows)))
        if (rows := rows - block.rows) <= 0:
            break
    size = sum(handle.weight for handle, _, _ in spans)
    return Flow.of("limit", [Slices([span]) for span in spans], size)


def _first_blocks(runner: Runner, flow: Flow, rows: int) -> Sequence[Block]:
    """Run the calls in growing waves, until there are enough rows."""
    blocks: list[Block] = []
    while len(blocks) < flow.calls and sum(block.rows for block in blocks) < rows:
        blocks += runner.keep(flow.between(len(blocks), max(1, len(blocks) * WAVE_GROWTH)))
    return blocks
