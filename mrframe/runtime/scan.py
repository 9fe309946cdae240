"""The calls of a scan, whose three passes `mapreduce/scan.py` explains."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mrframe.dataflow import MAX_REDUCERS, Batch
from mrframe.mapreduce.plan import Mapper
from mrframe.mapreduce.scan import Deal, Running
from mrframe.runtime.blocks import Block, schema_of, slice_calls
from mrframe.runtime.calls import Feed, Outcome, Reduce, Work
from mrframe.runtime.executor import Call, Result, disagreements


@dataclass(frozen=True)
class Rescan(Feed):
    """Its inputs are those of `rows`, and then a list of carries from each reducer."""

    running: Running
    rows: Feed
    reducers: int

    def batches(self, inputs: Sequence[Any], outcome: Outcome) -> Iterator[Batch]:
        outcome.where = f"in {self}"
        block = list(self.rows.batches(inputs[: -self.reducers], outcome))
        carries = [carry for shard in inputs[-self.reducers :] for carry in shard]
        return self.running.rescan(block, carries)

    def __str__(self) -> str:
        return str(self.running)


def scan_calls(
    running: Running,
    blocks: Sequence[Block],
    width: int,
    run: Callable[[str, Work, Sequence[Call]], list[Result]],
) -> list[Call]:
    """Run the first two passes, and return the calls of the third."""
    reducers = running.partitions or (min(width, MAX_REDUCERS) if running.keys else 1)
    parts = slice_calls(blocks, min(len(blocks), MAX_REDUCERS))
    while True:
        totals = run("reduce each block", Work(Mapper(()), running, reducers), parts)
        if (findings := disagreements(totals)) is None:
            break
        running = running.revised(findings)
    agreed = (result.outcome.assumed for result in totals if result.outcome.assumed is not None)
    running = replace(running, schema=next(agreed, schema_of(blocks)))
    merges = [Call(Reduce(running, i), [r.outputs[i] for r in totals]) for i in range(reducers)]
    carries = run("scan the totals", Work(Mapper(()), Deal(), len(parts)), merges)
    return [
        Call(Rescan(running, part.feed, reducers), [*part.inputs, *(r.outputs[i] for r in carries)])
        for i, part in enumerate(parts)
    ]
