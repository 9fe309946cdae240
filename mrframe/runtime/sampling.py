"""Tell each of a sample's calls the position of its first row."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from mrframe.mapreduce.plan import Mapper
from mrframe.mapreduce.sampling import CountRows, Draw
from mrframe.runtime.calls import Feed
from mrframe.runtime.feeds import Mapped
from mrframe.runtime.flow import Flow
from mrframe.runtime.handles import Shared
from mrframe.runtime.runner import Runner


def sampled(runner: Runner, flow: Flow, draw: Draw) -> Flow:
    starts, whole = [0, *accumulate(_rows(runner, flow))], flow.feeds

    def feeds() -> list[Feed]:
        return [
            Mapped(feed, Shared(Mapper((replace(draw, position=start),))))
            for feed, start in zip(whole(), starts[:-1], strict=True)
        ]

    return replace(flow, feeds=feeds, blocks=None)


def _rows(runner: Runner, flow: Flow) -> Sequence[int]:
    """Of each call. They are counted, not kept, as a sample is often of more than can be held."""
    if flow.blocks is not None:
        return [block.rows for block in flow.blocks]
    if flow.calls == 1:
        return [0]  # no call comes after it
    counts = runner.fetch(runner.keep(replace(flow.then(CountRows()), name="count")))
    runner.reports[-1] = runner.reports[-1]._uncounted()
    return [count for (count,) in counts]
