"""The order in which a join's sides are planned: the smaller first, if it can filter the other."""

import pyarrow as pa

from mrframe.dataflow import is_typed
from mrframe.execution.pipeline import Pipeline, materialize
from mrframe.execution.stage import Choice, Fetch, Planning, PlanningContext
from mrframe.kernels import columns
from mrframe.operators.evaluation.key_set import can_filter, key_filter
from mrframe.operators.join import SIDES, FrameJoiner
from mrframe.optimizer.estimates import Estimates
from mrframe.optimizer.key_filters import reaches_source, with_key_filters
from mrframe.plan.nodes import Join

MIN_ROWS = 1 << 13  # of the side to filter; fewer are joined sooner than another stage starts
MAX_KEYS = 1 << 21  # that the driver makes a filter of


def plan_sides(
    node: Join, context: PlanningContext, estimates: Estimates
) -> Planning[list[Pipeline]]:
    """It yields the plan of each side, and is sent that side's rows."""
    first = min(reversed(SIDES), key=lambda side: estimates.rows(node.sides[side]))
    if not (keys := _filtering_keys(node, first, context, estimates)):
        return [(yield node.sides[0]), (yield node.sides[1])]
    small, large = (yield from materialize((yield node.sides[first]))), node.sides[1 - first]
    blocks = small.blocks or ()
    yield Choice(f"whether one side's keys are few enough to filter the other, for the {node}")
    if (count := sum(block.rows for block in blocks)) <= MAX_KEYS and small.size <= context.budget:
        batches = yield Fetch([block.handle for block in blocks])
        # Its keys are taken to be a like share of the other side's, as a foreign key's would be.
        share = min(count / (estimates.unfiltered(node.sides[first]) + 1), 1)
        label, conditions = f"the keys of {small.lines[0].splitlines()[0]}", []
        for own, other, type_ in keys:
            found = [columns.cast_or_null(batch[own], type_) for batch in batches if len(batch)]
            values = pa.concat_arrays([pa.nulls(0, type_), *found])
            conditions.append(key_filter(other, values, label, share))
            share = 1
        large = with_key_filters(large, list(filter(None, conditions)))
    sides = [small, (yield large)]
    return sides[::-1] if first else sides


def _filtering_keys(
    node: Join, first: int, context: PlanningContext, estimates: Estimates
) -> list[tuple[str, str, pa.DataType]]:
    """The keys by which that side can filter the other: their two names, and the other's type."""
    joiner, small, large = node.joiner, node.sides[first], node.sides[1 - first]
    if not (context.optimize and isinstance(joiner, FrameJoiner)) or joiner.keeps(1 - first):
        return []
    if node.partitions or not (is_typed(small.columns) and is_typed(large.columns)):
        return []
    if estimates.rows(small) > MAX_KEYS or estimates.unfiltered(large) < MIN_ROWS:
        return []
    keys = []
    for own, other in zip(joiner.keys[first], joiner.keys[1 - first], strict=True):
        types = [columns.decoded((p.columns or {})[n]) for p, n in ((small, own), (large, other))]
        if can_filter(*types) and reaches_source(large, other):
            keys.append((own, other, types[1]))
    return keys
