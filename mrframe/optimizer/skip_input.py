"""Tell each source which conditions its rows will meet, so that it can leave parts unread.

    filter day == 7 (read files)  ->  filter day == 7 (read files, where day == 7)

The filters stay where they are. A source only skips what it is sure holds no row that passes, and
raises nothing, so this takes even the conditions that `push_filters` had to leave.
"""

from collections.abc import Sequence
from dataclasses import replace

from mrframe.expressions.tree import Node
from mrframe.operators.evaluate import Evaluate
from mrframe.optimizer.conditions import MAX_CARRIED, implied, origins
from mrframe.plan.node import Plan, Rebuilt, push_down
from mrframe.plan.nodes import Map, Read


def skip_input(plan: Plan) -> Plan:
    return push_down(plan, _node)


def _node(node: Plan, conditions: Sequence[Node] | None) -> Rebuilt[Sequence[Node]]:
    if isinstance(node, Read) and conditions and node.source.prunes:
        return Rebuilt(replace(node, conditions=tuple(conditions)), [])
    below = [
        [part for condition in conditions or () for part in implied(condition, names)]
        for names in (origins(node) if conditions else [None] * len(node.inputs))
    ]
    if isinstance(node, Map) and isinstance(node.operator, Evaluate):
        below = [[*node.operator.conditions, *below[0]]]
    return Rebuilt(node, [list(dict.fromkeys(some))[:MAX_CARRIED] or None for some in below])
