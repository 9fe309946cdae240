"""Let a join's small side filter its large side's scan. The planner applies this as the job runs.

    join(small, select(read large))  ->  join(small, select(filter has_key (read large)))

Such a filter only spares work, so it goes wherever it can reach a source, and nowhere else.
"""

from collections.abc import Sequence
from dataclasses import replace

from mrframe.expressions.tree import ColumnRef, Node
from mrframe.operators.evaluate import Evaluate
from mrframe.optimizer.conditions import origins, renamed
from mrframe.plan.keyed import Keyed
from mrframe.plan.node import Plan, Rebuilt, push_down
from mrframe.plan.nodes import Map, Read

MAX_DEPTH = 64  # nodes that a filter passes, so that a long chain of joins takes linear time

Carried = tuple[
    Sequence[Node], int, bool
]  # the conditions, their depth, and if they passed a group


def with_key_filters(plan: Plan, conditions: Sequence[Node]) -> Plan:
    """The plan itself if no condition reaches a source."""
    return push_down(plan, _node, (conditions, 0, False))


def reaches_source(plan: Plan, name: str) -> bool:
    """Whether a filter on that column would."""
    pending: list[tuple[Plan, Carried | None]] = [(plan, ([ColumnRef(name)], 0, False))]
    while pending:
        node, carried = pending.pop()
        if isinstance(node, Read) and carried and _takes(node, carried):
            return True
        if carried and node.inputs:
            pending += zip(node.inputs, _passed(node, carried), strict=True)
    return False


def _node(node: Plan, carried: Carried | None) -> Rebuilt[Carried]:
    if carried is None:
        return Rebuilt(node, None)
    match node:
        case Read() if _takes(node, carried):
            return Rebuilt(_filtered(node, None, carried[0]), None)
        case Map(Read() as read, Evaluate() as operator):
            (passed,) = _passed(node, carried)
            if passed and _takes(read, passed):
                return Rebuilt(_filtered(read, operator, passed[0]), None)
    return Rebuilt(node, _passed(node, carried))


def _passed(node: Plan, carried: Carried) -> list[Carried | None]:
    conditions, depth, grouped = carried
    found = [[own for one in conditions if (own := renamed(one, names))] for names in origins(node)]
    grouped |= isinstance(node, Keyed)
    return [(some, depth + 1, grouped) if some and depth < MAX_DEPTH else None for some in found]


def _takes(read: Read, carried: Carried) -> bool:
    """A CSV column that is only grouped by may come as text, whatever its planned type."""
    return not (carried[2] and read.source.infers_from_text)


def _filtered(read: Read, operator: Evaluate | None, conditions: Sequence[Node]) -> Plan:
    if read.source.prunes:
        read = replace(read, conditions=(*read.conditions, *conditions))
    if not read.source.filters_rows:
        operator = operator or Evaluate(wanted=read.projection)
        operator = replace(operator, conditions=(*operator.conditions, *conditions))
    return read if operator is None else Map(read, operator)
