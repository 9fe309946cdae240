"""Run a plan. Each part of it becomes a `Flow`, and a stage runs only when rows must change hands.

Which rows each call gets, and the order in which its output is merged, follow from the input and
the settings alone. So timing, placement and retries cannot change a result.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from mrframe.dataflow import Batch, Columns, Needs, Source
from mrframe.mapreduce import clustering
from mrframe.mapreduce.plan import (
    Cached,
    Join,
    Limit,
    Mapper,
    Origin,
    Plan,
    Repartition,
    Scan,
    Shuffle,
    Sort,
    Union,
    is_typed,
)
from mrframe.mapreduce.sort import values_of
from mrframe.mapreduce.union import Conform, united
from mrframe.runtime import report
from mrframe.runtime.blocks import Block, columns_of, even_slices
from mrframe.runtime.calls import Feed
from mrframe.runtime.feeds import Splits
from mrframe.runtime.flow import TRIVIAL_BYTES, Flow, needed
from mrframe.runtime.joins import Joining
from mrframe.runtime.runner import Runner
from mrframe.runtime.scan import scanned
from mrframe.runtime.shuffle import exchanged
from mrframe.runtime.sorts import limited, sorted_flow


def collect(plan: Plan) -> list[Batch]:
    with _job(plan) as (runner, flow):
        if flow.blocks is not None and not runner.executor.copies:
            flow = replace(flow, blocks=None)  # the caller must not get the cache's own records
        return runner.fetch(runner.keep(flow))


def keep(plan: Plan) -> Sequence[Block]:
    with _job(plan) as (runner, flow):
        return runner.keep(flow)


def cache(plan: Plan, lineage: bool) -> Plan:
    with _job(plan) as (runner, flow):
        blocks = runner.keep(flow)
        handles = runner.executor.settle([block.handle for block in blocks], lineage=lineage)
    blocks = [replace(block, handle=handle) for block, handle in zip(blocks, handles, strict=True)]
    return Plan(Cached(blocks, columns_of(blocks), flow.clustering))


@contextmanager
def _job(plan: Plan) -> Iterator[tuple[Runner, Flow]]:
    for source in plan.sources():
        source.refresh()
    plan.columns()  # what is wrong with the plan is said before any worker starts
    if plan.devices() - {"cpu"}:
        from mrframe.runtime.devices import require_cuda

        require_cuda()
    runner = Runner(plan)
    started = time.perf_counter()
    yield runner, _flow(runner, plan, None)
    report.finish(runner.reports, time.perf_counter() - started)


def _flow(runner: Runner, plan: Plan, wanted: Needs) -> Flow:
    mapper, needs = plan.narrowed(wanted)
    if isinstance(plan.origin, Source):
        flow = _read(runner, plan, wanted)
    else:
        flow = _begin(runner, plan.origin, needs)
    if not mapper.steps:
        return flow
    # A user's function would have hidden the types, and may take any time over a few rows.
    opaque = flow.opaque or not _is_compiled(plan)
    mapped = flow.mapped(lambda: plan.narrowed(wanted)[0] if flow.provisional else mapper)
    kept = clustering.after(mapper.steps, flow.clustering)
    return replace(mapped, trivial=flow.trivial and not opaque, opaque=opaque, clustering=kept)


def _begin(runner: Runner, origin: Origin, needs: Needs) -> Flow:
    match origin:
        case Cached():
            return Flow.reading(origin.blocks, origin.clustering, needs)
        case Shuffle(parent, exchange):
            return exchanged(runner, _flow(runner, parent, exchange.needs()), exchange)
        case Repartition(parent, partitions):
            blocks = runner.keep(_flow(runner, parent, needs))
            size = sum(block.handle.weight for block in blocks)
            return Flow.of("repartition", even_slices(blocks, partitions), size)
        case Scan(parent, running):
            return scanned(runner, _flow(runner, parent, running.needs_for(needs)), running)
        case Sort(parent, ordering, partitions):
            flow = _flow(runner, parent, ordering.narrowed(None, needs)[1])
            return sorted_flow(runner, flow, ordering, partitions)
        case Limit(parent, rows):
            return limited(runner, _flow(runner, parent, values_of(needs)), rows)
        case Join(parents, joiner, partitions):
            joiner, each = joiner.narrowed(parents[0].columns(), parents[1].columns(), needs)
            flows = [_flow(runner, *pair) for pair in zip(parents, each, strict=True)]
            columns = [_only(p.columns(), n) for p, n in zip(parents, each, strict=True)]
            return Joining(runner, joiner, flows, columns).flow(partitions)
    assert isinstance(origin, Union)
    return _union(runner, origin, needs)


def _read(runner: Runner, plan: Plan, wanted: Needs) -> Flow:
    source = plan.origin
    assert isinstance(source, Source)
    size = source.size_of(plan.narrowed(wanted)[1])
    trivial = not source.partitions and source.size() < TRIVIAL_BYTES and _is_compiled(plan)
    parts = source.partitions or (1 if trivial else min(runner.width(size), source.useful_parts()))

    def feeds() -> list[Feed]:
        needs = plan.narrowed(wanted)[1]
        schema = needed(source.columns(), needs)
        return [Splits(id(source), splits, schema) for splits in source.divide(parts or 1, needs)]

    return Flow("map", feeds, parts or 1, size, trivial=trivial, provisional=source.provisional)


def _union(runner: Runner, union: Union, needs: Needs) -> Flow:
    parents = union.parents
    typed = all(is_typed(parent.columns()) for parent in parents)
    flows = [_flow(runner, parent, values_of(needs) if typed else None) for parent in parents]

    def planned() -> Columns:
        return _only(united([parent.columns() for parent in parents]), needs)

    if typed:
        flows = [flow.mapped(lambda: Mapper((Conform(planned()),))) for flow in flows]
    elif union.of_frames:  # whose types show only once they are computed
        flows = list(map(runner.kept, flows))
        found = [columns_of(flow.blocks or ()) for flow in flows]
        conform = Conform(united([columns for columns in found if columns]))
        flows = [flow.then(conform) for flow in flows]
    return Flow(
        "union",
        lambda: [feed for flow in flows for feed in flow.feeds()],
        sum(flow.calls for flow in flows),
        sum(flow.size for flow in flows),
        trivial=all(flow.trivial for flow in flows),
        opaque=any(flow.opaque for flow in flows),
        provisional=any(flow.provisional for flow in flows),
    )


def _is_compiled(plan: Plan) -> bool:
    return all(map(is_typed, plan.columns_by_step()))


def _only(columns: Columns, needs: Needs) -> Columns:
    return columns and {n: type_ for n, type_ in columns.items() if needs is None or n in needs}
