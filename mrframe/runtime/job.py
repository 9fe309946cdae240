"""Run a plan. Each part of it becomes a `Flow`, and a stage runs only when rows must change hands.

Which rows each call gets, and the order in which its output is merged, follow from the input and
the settings alone. So timing, placement and retries cannot change a result.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import TypeVar

from mrframe.dataflow import Batch, Columns, Projection, Source, whole_rows
from mrframe.errors import Error
from mrframe.mapreduce import clustering
from mrframe.mapreduce.comparisons import Comparisons
from mrframe.mapreduce.distinct import AllColumns
from mrframe.mapreduce.plan import (
    Cached,
    Join,
    Limit,
    Mapper,
    Origin,
    Plan,
    Repartition,
    Sampled,
    Scan,
    Shuffle,
    Sort,
    Union,
    is_typed,
)
from mrframe.mapreduce.sort import values_of
from mrframe.mapreduce.union import Conform, united
from mrframe.metrics import explain_not_skipped
from mrframe.runtime import report
from mrframe.runtime.blocks import Block, columns_of, even_slices
from mrframe.runtime.calls import Feed
from mrframe.runtime.feeds import Splits
from mrframe.runtime.flow import TRIVIAL_BLOCK_BYTES, TRIVIAL_BYTES, Flow, needed
from mrframe.runtime.joins import Joining
from mrframe.runtime.runner import Runner, StartOver
from mrframe.runtime.sampling import sampled
from mrframe.runtime.scan import scanned
from mrframe.runtime.shuffle import exchanged
from mrframe.runtime.sorts import limited, sorted_flow

T = TypeVar("T")

MAX_FUSED = 16  # parts of a plan in one call, whose feeds nest


def collect(plan: Plan) -> list[Batch]:
    def finish(runner: Runner, flow: Flow) -> list[Batch]:
        if flow.blocks is not None and not runner.executor.copies:
            flow = replace(flow, blocks=None)  # the caller must not get the cache's own records
        return runner.fetch(
            runner.keep(flow.as_one() if flow.trivial and not flow.blocks else flow)
        )

    return _run(plan, finish)


def keep(plan: Plan) -> Sequence[Block]:
    return _run(plan, Runner.keep)


def cache(plan: Plan, lineage: bool) -> Plan:
    def finish(runner: Runner, flow: Flow) -> Plan:
        blocks = runner.keep(flow)
        if _differ(blocks):  # a limit, a scan or a repartition would read them just as they are
            blocks = runner.keep(replace(Flow.reading(blocks), name="widen", blocks=None))
        handles = runner.executor.settle([block.handle for block in blocks], lineage=lineage)
        blocks = [replace(block, handle=h) for block, h in zip(blocks, handles, strict=True)]
        return Plan(
            Cached(blocks, columns_of(blocks), flow.clustering, Comparisons(plan).provenance)
        )

    return _run(plan, finish)


def _run(plan: Plan, finish: Callable[[Runner, Flow], T]) -> T:
    for source in plan.sources():
        source.refresh()
    plan.columns()  # what is wrong with the plan is said before any worker starts
    if plan.devices() - {"cpu"}:
        from mrframe.runtime.devices import require_cuda

        require_cuda()
    runner, started = Runner(plan), time.perf_counter()
    while True:
        try:
            result = finish(runner, _Flows(runner, plan).of(plan, None))
        except StartOver:
            continue
        except Error as error:
            if plan.any_side_skips():
                explain_not_skipped(error)
            raise
        noted = [
            metrics for stage in runner.reports for metrics in stage._tallies if metrics.spellings
        ]
        for source, metrics in product(plan.sources(), noted):
            source.note(metrics)
        warnings = Comparisons(plan).warnings()
        report.finish(runner.reports, time.perf_counter() - started, warnings)
        return result


class _Flows:
    def __init__(self, runner: Runner, plan: Plan) -> None:
        self._runner = runner
        self._reused: dict[int, Flow | None] = dict.fromkeys(plan.reused())

    def of(self, plan: Plan, wanted: Projection) -> Flow:
        (mapper, needs), origin = plan.narrowed(wanted), plan.origin
        if isinstance(origin, Source):
            flow = self._read(plan, origin, wanted)
        elif id(origin) in self._reused:
            kept = self._reused[id(origin)] or self._runner.kept(self._begin(origin, None))
            self._reused[id(origin)] = kept
            flow = Flow.reading(kept.blocks or (), kept.clustering, needs)
        elif plan.depth % MAX_FUSED == 0:
            flow = self._runner.kept(self._begin(origin, needs))
        else:
            flow = self._begin(origin, needs)
        if not mapper.steps:
            return flow
        # A user's function would have hidden the types, and may take any time over a few rows.
        compiled, provisional = _is_compiled(plan), flow.provisional
        return replace(
            flow.mapped(lambda: plan.narrowed(wanted)[0] if provisional else mapper),
            trivial=flow.trivial and compiled,
            opaque=flow.opaque or not compiled,
            clustering=clustering.after(mapper.steps, flow.clustering),
        )

    def _begin(self, origin: Origin, needs: Projection) -> Flow:
        runner = self._runner
        match origin:
            case Cached():
                return Flow.reading(origin.blocks, origin.clustering, needs)
            case Shuffle(parent, exchange):
                flow = self.of(parent, exchange.needs_for(needs))
                if isinstance(exchange, AllColumns) and not flow.provisional:
                    exchange = exchange.by(names) if (names := parent.columns()) else exchange
                return exchanged(runner, flow, exchange)
            case Repartition(parent, partitions):
                blocks = runner.keep(self.of(parent, needs))
                size = sum(block.handle.weight for block in blocks)
                return Flow.of("repartition", even_slices(blocks, partitions), size)
            case Scan(parent, running):
                return scanned(runner, self.of(parent, running.needs_for(needs)), running)
            case Sort(parent, ordering, partitions):
                flow = self.of(parent, ordering.narrowed(None, needs)[1])
                return sorted_flow(runner, flow, ordering, partitions)
            case Limit(parent, rows):
                return limited(runner, self.of(parent, values_of(needs)), rows)
            case Sampled(parent, draw):
                return sampled(runner, self.of(parent, whole_rows(needs)), draw)
            case Join(parents, joiner, partitions):
                joiner, each = joiner.narrowed(parents[0].columns(), parents[1].columns(), needs)
                flows = list(map(self.of, parents, each))
                columns = [_only(p.columns(), n) for p, n in zip(parents, each, strict=True)]
                return Joining(runner, joiner, flows, columns).flow(partitions)
        assert isinstance(origin, Union)
        return self._union(origin, needs)

    def _read(self, plan: Plan, source: Source, wanted: Projection) -> Flow:
        size = source.size_of(plan.narrowed(wanted)[1])
        small = source.size() < TRIVIAL_BYTES and size < TRIVIAL_BLOCK_BYTES
        trivial = not source.partitions and small and _is_compiled(plan)
        useful = 1 if trivial else max(1, min(self._runner.width(size), source.useful_parts()))
        parts = source.partitions or useful

        def feeds() -> list[Feed]:
            needs = plan.narrowed(wanted)[1]
            schema = needed(source.columns(), needs)
            return [Splits(id(source), splits, schema) for splits in source.divide(parts, needs)]

        return Flow("map", feeds, parts, size, trivial=trivial, provisional=source.provisional)

    def _union(self, union: Union, needs: Projection) -> Flow:
        parents = union.parents
        typed = all(is_typed(parent.columns()) for parent in parents)
        flows = [self.of(parent, values_of(needs) if typed else None) for parent in parents]
        if union.of_frames and not typed:  # their types show only once they are computed
            flows = list(map(self._runner.kept, flows))
        found = [columns_of(flow.blocks or ()) for flow in flows]

        def conform() -> Mapper:
            if typed:
                return Mapper((Conform(_only(united([p.columns() for p in parents]), needs)),))
            return Mapper((Conform(united([columns for columns in found if columns])),))

        whole = Flow(
            "union",
            lambda: [feed for flow in flows for feed in flow.feeds()],
            sum(flow.calls for flow in flows),
            sum(flow.size for flow in flows),
            trivial=all(flow.trivial for flow in flows),
            opaque=any(flow.opaque for flow in flows),
            provisional=any(flow.provisional for flow in flows),
        )
        return whole.mapped(conform) if union.of_frames else whole


def _differ(blocks: Sequence[Block]) -> bool:
    """Whether a function has given their rows different types."""
    telling = [block for block in blocks if block.rows] or blocks
    schemas = [schema for block in telling for schema in block.schemas]
    return any(schema != schemas[0] for schema in schemas)


def _is_compiled(plan: Plan) -> bool:
    return all(map(is_typed, plan.columns_by_step()))


def _only(columns: Columns, needs: Projection) -> Columns:
    return columns and {n: type_ for n, type_ in columns.items() if needs is None or n in needs}
