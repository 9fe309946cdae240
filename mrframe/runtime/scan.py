"""The stages of a scan, whose three passes `mapreduce/scan.py` explains."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from mrframe.dataflow import MAX_REDUCERS, Batch
from mrframe.mapreduce.plan import Exchange
from mrframe.mapreduce.scan import Running, ToBlocks
from mrframe.runtime.blocks import even_slices, schema_of
from mrframe.runtime.calls import Feed, Outcome
from mrframe.runtime.feeds import Reduce
from mrframe.runtime.flow import Flow
from mrframe.runtime.handles import Shared
from mrframe.runtime.layout import Layout
from mrframe.runtime.runner import Runner
from mrframe.runtime.shuffle import parts_of, scattered


@dataclass(frozen=True)
class Rescan(Feed):
    running: Shared[Running]
    rows: Feed
    carries: Feed

    def batches(self, outcome: Outcome) -> Iterator[Batch]:
        carries = [carry for some in self.carries.batches(outcome) for carry in some]
        outcome.where = f"in {self}"
        return self.running.value.rescan(self.rows.batches(outcome), carries)

    def __str__(self) -> str:
        return str(self.running.value)


def scanned(runner: Runner, flow: Flow, running: Running) -> Flow:
    """Run the first two passes. The flow is the third."""
    blocks = runner.keep(flow)
    size = sum(block.handle.weight for block in blocks)
    rows: Sequence[Feed] = even_slices(
        blocks, min(max(len(blocks), size // runner.budget), MAX_REDUCERS)
    )
    layout = Layout(
        len(rows), running.partitions or (runner.partitions(size) if running.keys else 1)
    )
    shared, totals = runner.scatter(Flow.of("reduce each block", rows, size), running, layout)
    assert isinstance(shared.value, Running)
    agreed = (result.outcome.assumed for result in totals if result.outcome.assumed is not None)
    running = replace(shared.value, schema=next(agreed, schema_of(blocks)))
    shared = Shared[Exchange](running)
    merges = [
        Reduce(shared, [p], i) for i, p in enumerate(parts_of(runner, shared, layout, totals))
    ]
    dealing, carries = scattered(
        runner, Flow.of("scan the totals", merges, 0), ToBlocks(), len(rows)
    )
    settled = Shared(running)
    feeds = [Rescan(settled, rows[i], Reduce(dealing, [part], i)) for i, part in enumerate(carries)]
    return Flow.of("scan", feeds, size)
